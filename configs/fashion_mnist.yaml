# 92.7% on the Fashion-MNIST test set, after 22 s of training on two CPU cores.
seed_everything: 0
data:
  class_path: project.data.public.FashionMNIST
  init_args:
    root: data
    batch_size: 256
    val_fraction: 0.05
    augment: {flip: true}
net:
  class_path: project.nets.fast_cnn.FastCNN
  init_args:
    widths: [16, 48, 64]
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
  max_epochs: 4
