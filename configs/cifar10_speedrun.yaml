# 94.25% on the CIFAR-10 test set with test-time augmentation, as a mean of 10 seeds.
# One takes 565 s on two CPU cores. It is meant for a GPU, and has not yet run on one.
seed_everything: 0
tta: true
cuda_graph: true
data:
  class_path: project.data.public.CIFAR10
  init_args:
    root: data
    batch_size: 1000
    val_fraction: 0
    augment: {flip: true, shift: 2, brightness: 0.035, contrast: 0.14}
net:
  class_path: project.nets.fast_cnn.FastCNN
  init_args:
    widths: [64, 256, 256]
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
    lr: 0.205
    momentum: 0.655
    bias_ratio: 1.1
    linear_ratio: 0.04
    sgd_momentum: 0.825
    weight_decay: 0.005
trainer:
  max_epochs: 11
