# @package _global_
# YOLO9000 as in its paper: Darknet-19, on COCO's boxes and ImageNet's labels.
defaults:
  - override /data: coco_imagenet
  - override /model: yolo9000
  - override /backbone: darknet19

trainer:
  max_epochs: 160
  longest_schedule: 500200

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  backbone:
    weights: none
  data:
    base_batch_size: 16
    labels_per_box: 1
    train_sizes: ${unless_frozen:[128, 160], [${data.size}]}
    size: 160
    augmentation:
      jitter: 0.1
      hue: ${unless_frozen:0.02, 0}
  model:
    optimizer:
      name: adamw
      lr: 0.003
      lr_batch_size: null
      weight_decay: 0.05
      warmup_power: 1
      decay: cosine
  trainer:
    max_epochs: 8
    validations: 4
