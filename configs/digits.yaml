# 98.7% on the 1,000 bundled test digits, after 2 s of training on two CPU cores.
# A small sample of MNIST that needs no download.
seed_everything: 0
data:
  class_path: project.data.digits.Digits
  init_args:
    batch_size: 128
    val_fraction: 0.1
    augment: {shift: 1}
net:
  class_path: project.nets.fast_cnn.FastCNN
  init_args:
    widths: [16, 32, 64]
model:
  class_path: project.tasks.classify.Classify
  init_args:
    label_smoothing: 0.1
    flips_keep_class: false
    schedule: linear
optimizer:
  class_path: project.training.muon.Muon
  init_args:
    lr: 0.15
    bias_ratio: 0.02
trainer:
  max_epochs: 6
