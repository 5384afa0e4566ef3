# 95.4% on TrashNet and 94.4% on coffee leaves, in 407 s and 272 s on two CPU cores, with the test.
# The head of `photos` is solved first, and then the backbone learns too. Add --data.root FOLDER.
seed_everything: 0
data:
  class_path: project.data.photos.Photos
  init_args:
    image_size: 224
    batch_size: 16
    val_fraction: 0.2
    augment: {flip: true, zoom: 0.15, contrast: 0.1, grow: [0.5, 0.625, 0.8125, 1]}
net:
  class_path: project.nets.backbone.Backbone
  init_args:
    backbone: vit_small_patch14_dinov2.lvd142m
    depths: 4
    solve: true
    int8: true
    fixed: 0.3
    gentle: true
model:  # other labels get project.tasks.tag, project.tasks.regress or project.tasks.grade
  class_path: project.tasks.classify.Classify
  init_args:
    label_smoothing: 0.1
    flips_keep_class: true
    schedule: one_cycle
optimizer:
  class_path: torch.optim.AdamW
  init_args:
    lr: 0.005
    weight_decay: 0.05
trainer:
  max_epochs: 5
  gradient_clip_val: 1
