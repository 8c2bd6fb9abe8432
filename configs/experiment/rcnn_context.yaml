# @package _global_
# AlexNet R-CNN with the structured context model on VOC 2011.
defaults:
  - override /data: voc
  - override /model: rcnn_context
  - override /backbone: alexnet

trainer:
  max_epochs: 100
  longest_schedule: 70000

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
