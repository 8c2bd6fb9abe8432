# @package _global_
# The WordTree head and joint training on a frozen DINOv2-small.
defaults:
  - override /data: coco_imagenet
  - override /model: yolo9000
  - override /backbone: timm

data:
  base_batch_size: 12
  labels_per_box: 0.5
  train_sizes: ["${data.size}"]
  size: 352
  max_boxes: 100
  augmentation: {jitter: 0.12}

model:
  frozen: true  # false fine-tunes the backbone
  backbone_rate: 0.01
  anchors: 1
  start_objectness: null  # a head behind a neck has a start of its own
  neck: {width: 96, likeness: 64, convolutions: 3, dropout: 0.1}
  loss:
    positives: 9
    spread: 0.1
    coordinates: giou
    coordinate_scale: 1
    object_scale: 10
    background_scale: 5
    class_scale: 0.12
    prior_images: 0
    ignore_iou: 1
    label_rule: objectness
    label_background: false
  optimizer:
    name: adamw
    lr: 0.005
    lr_batch_size: null
    weight_decay: 0.1
    warmup_steps: 100
    warmup_power: 1
    decay: cosine
  evaluation: {threshold: 0.01}

trainer:
  max_epochs: 10
  longest_schedule: 100000
  validations: 3
  accumulate_grad_batches: 1

sample:
  backbone:
    weights: none
  model:
    frozen: false
    backbone_rate: 1
  data:
    size: 256
    augmentation: {jitter: 0.1, hue: "${unless_frozen:0.02, 0}"}
  trainer:
    max_epochs: 3
