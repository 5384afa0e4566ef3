# 99.3% on the MNIST test set, after 26 s of training on two CPU cores.
# The plain Lightning of project/starter.py. For CIFAR-10, add --data.dataset CIFAR10.
seed_everything: 0
data:
  class_path: project.starter.Pictures
  init_args:
    dataset: MNIST
    root: data
    batch_size: 128
model:
  class_path: project.starter.CNN
  init_args:
    width: 16
    lr: 0.01
trainer:
  max_epochs: 3
