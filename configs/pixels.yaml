# 99.45% on MNIST laid out as Kaggle's Digit Recognizer, in 21 s on two CPU cores, with predict.
# Pixels in a table. Add --data.root train.csv.
seed_everything: 0
data:
  class_path: project.data.pixels.Pixels
  init_args:
    batch_size: 256
    val_fraction: 0.05
net:
  class_path: project.nets.fast_cnn.FastCNN
  init_args:
    widths: [16, 32, 64]
model:  # other labels get project.tasks.tag, project.tasks.regress or project.tasks.grade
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
  max_epochs: 3
