# @package _global_
# YOLO9000's pretraining: Darknet-19 as a classifier over a tree, on ImageNet.
defaults:
  - override /data: imagenet
  - override /model: darknet19
  - override /backbone: darknet19

backbone:
  weights: none  # this run makes the pretrained weights, so it starts from random ones

trainer:
  max_epochs: 80
  longest_schedule: 800000

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  data:
    base_batch_size: 32
    size: 96
    cropping: {sides: [1.0, 1.4], aspect: 0.9}
    recolouring: {hue: 0.02}
  model:
    optimizer: {name: adamw, lr: 0.003, lr_batch_size: null, weight_decay: 0.05, warmup_power: 1, decay: cosine}
  trainer:
    max_epochs: 12
    validations: 3
    accumulate_grad_batches: 1
