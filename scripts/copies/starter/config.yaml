seed_everything: 0
data:
  dataset: MNIST
  root: data
  batch_size: 128
model:
  width: 16
  lr: 0.01
trainer:
  max_epochs: 3
