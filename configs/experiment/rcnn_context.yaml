# @package _global_
# R-CNN with a context rescorer as in its paper: AlexNet, on VOC 2011.
defaults:
  - override /data: voc
  - override /model: rcnn_context
  - override /backbone: alexnet

trainer:
  max_epochs: 100
  longest_schedule: 70000

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  backbone:
    weights: none
  model:
    proposals: {side: 160}
    regions: {size: 67}
    optimizer: {name: adamw, lr: 0.001, warmup_steps: 100, decay: cosine}
    new_layer_boost: 1
  trainer:
    max_epochs: 25
    validations: 3
