# @package _global_
# The same pipeline, with regions pooled from one feature map of a frozen DINOv2-small.
defaults:
  - override /data: voc
  - override /model: rcnn_context
  - override /backbone: timm

model:
  proposals: {side: 360, most: 1000}
  regions: {mode: shared, size: 336, context: 0.15, grid: 4, hidden: 512, dropout: 0.2}
  sampling: {foreground: 8, background: 24}
  optimizer: {name: adamw, lr: 0.0003, weight_decay: 0.05, warmup_steps: 100, decay: cosine}
  new_layer_boost: 1
  regression: {per_class: false, ridge: 30000, min_iou: 0.5, max_examples: 16000}
  rescoring: {use: best}

trainer:
  max_epochs: 12
  validations: 3

sample:
  backbone:
    weights: none
  model:
    proposals: {side: 160}
    regions: {size: 448}
