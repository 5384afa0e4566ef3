# 94.5% on TrashNet, in 54 s on two CPU cores with the test; most of it is computing features once.
# A new head on a frozen DINOv2. Add --data.root FOLDER.
seed_everything: 0
data:
  class_path: project.data.photos.Photos
  init_args:
    image_size: 224
    batch_size: 64
    val_fraction: 0.2
net:
  class_path: project.nets.backbone.Backbone
  init_args:
    backbone: vit_small_patch14_dinov2.lvd142m
    frozen: true
    depths: 4
    solve: true
    int8: true
model:  # other labels get project.tasks.tag, project.tasks.regress or project.tasks.grade
  class_path: project.tasks.classify.Classify
  init_args:
    flips_keep_class: true
    schedule: cosine
optimizer:
  class_path: torch.optim.AdamW
  init_args:
    lr: 0.005
    weight_decay: 0.1
trainer:
  max_epochs: 1
