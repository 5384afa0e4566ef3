# 23.2 dB on the CIFAR-10 test set, where grey scores 21.8, after 102 s on two CPU cores.
# For your own photos: --data UnlabelledPhotos --data.root FOLDER --data.image_size 64
seed_everything: 0
data:
  class_path: project.data.public.CIFAR10
  init_args:
    root: data
    batch_size: 64
    val_fraction: 0.05
    augment: {flip: true}
net:
  class_path: project.nets.unet.UNet
  init_args:
    widths: [16, 32, 64, 96]
model:
  class_path: project.tasks.colorize.Colorize
  init_args:
    schedule: one_cycle
optimizer:
  class_path: torch.optim.AdamW
  init_args:
    lr: 0.004
trainer:
  max_epochs: 4
