# @package _global_
# Darknet-19 with the WordTree head on COCO + ImageNet, as darknet of 2017 trained it.
defaults:
  - override /data: coco_imagenet
  - override /model: yolo9000
  - override /backbone: darknet19

trainer:
  max_epochs: 160
  longest_schedule: 500200

sample:
  backbone:
    weights: none
  data:
    base_batch_size: 16
    labels_per_box: 1
    train_sizes: [128, 160]
    size: 160
    augmentation:
      jitter: 0.1
      hue: 0.02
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
