# @package _global_
# The WordTree head and joint training on a frozen DINOv2-small.
defaults:
  - override /data: coco_imagenet
  - override /model: yolo9000
  - override /backbone: timm

data:
  batch_size: 16
  labels_per_box: 1
  train_sizes: [352]
  size: 352
  max_boxes: 100
  augmentation: {jitter: 0.08, flip: 0}

model:
  frozen: true  # false fine-tunes the backbone
  backbone_rate: 0.01
  anchors: 1
  neck: {width: 96, heads: 2, convolutions: 3, dropout: 0.1}
  loss:
    positives: 9
    spread: 0.15
    coordinates: giou
    focal: true
    coordinate_scale: 1
    object_scale: 1
    class_scale: 0.12
    prior_images: 0
    ignore_iou: 0.5
    label_objectness: 0.6
    label_background: false
  optimizer:
    name: adamw
    lr: 0.003
    lr_batch_size: null
    weight_decay: 0.1
    warmup_steps: 100
    warmup_power: 1
    decay: cosine
  evaluation: {threshold: 0.01}

trainer:
  max_epochs: 12
  validations: 3

sample:
  backbone:
    weights: none
  model:
    frozen: false
    backbone_rate: 1
  data:
    train_sizes: [256]
    size: 256
    augmentation: {jitter: 0.1, hue: 0.02}
  trainer:
    max_epochs: 3
