# 98.3% on the MNIST test set, after 108 s of training on two CPU cores.
# The net and settings of Chainer's MNIST example.
seed_everything: 0
data:
  class_path: project.data.public.MNIST
  init_args:
    root: data
    batch_size: 100
    val_fraction: 0
net:
  class_path: project.nets.mlp.MLP
  init_args:
    width: 1000
model:
  class_path: project.tasks.classify.Classify
optimizer:
  class_path: torch.optim.Adam
  init_args:
    lr: 0.001
trainer:
  max_epochs: 20
  precision: 32-true
