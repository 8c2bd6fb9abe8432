# @package _global_
# Tag completion as in its paper: a fine-tuned VGG19, on Corel5k.
defaults:
  - override /data: tags
  - override /model: annotation
  - override /backbone: vgg19

trainer:
  max_epochs: 90

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  backbone:
    weights: none
  data:
    size: 64
    cropping: {sides: [0.9, 1.0], rotation: 3}
  model:
    optimizer: {name: adamw, lr: 0.002, weight_decay: 0.05, decay: cosine}
    regions:
      search: {side: 96, min_side: 8}
  trainer:
    max_epochs: 15
    validations: 3
    accumulate_grad_batches: 1
