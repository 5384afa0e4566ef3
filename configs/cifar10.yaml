# 87.4% on the CIFAR-10 test set, after a fit of 48 s on two CPU cores.
seed_everything: 0
ema: 0.9
data:
  class_path: project.data.public.CIFAR10
  init_args:
    root: data
    batch_size: 256
    val_fraction: 0.02
    augment: {flip: true, grow: [0.625, 0.75, 0.875, 1]}
net:
  class_path: project.nets.fast_cnn.FastCNN
  init_args:
    widths: [32, 64, 96]
    activation: silu
model:
  class_path: project.tasks.classify.Classify
  init_args:
    label_smoothing: 0.1
    flips_keep_class: true
    schedule: linear
optimizer:
  class_path: project.training.muon.Muon
  init_args:
    lr: 0.15
trainer:
  max_epochs: 5
