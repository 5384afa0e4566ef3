# 55.2% on the CIFAR-10 test set, after 35 s of training on two CPU cores.
# The net and settings of PyTorch's CIFAR-10 tutorial.
seed_everything: 0
data:
  class_path: project.data.public.CIFAR10
  init_args:
    root: data
    batch_size: 4
    val_fraction: 0
net:
  class_path: project.nets.lenet.LeNet
model:
  class_path: project.tasks.classify.Classify
  init_args:
    flips_keep_class: true
optimizer:
  class_path: torch.optim.SGD
  init_args:
    lr: 0.001
    momentum: 0.9
trainer:
  max_epochs: 2
  precision: 32-true
