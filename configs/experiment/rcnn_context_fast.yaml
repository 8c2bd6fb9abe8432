# @package _global_
# R-CNN with a context rescorer, on a frozen DINOv2-small.
defaults:
  - override /data: voc
  - override /model: rcnn_context
  - override /backbone: timm

model:
  proposals: {side: 360, most: 1000}
  # The backbone runs once for an image, and all regions are pooled from that one feature map.
  regions: {mode: shared, size: 336, context: 0.17, neck: 64, grid: 6, hidden: 384, dropout: 0}
  sampling: {foreground: 12, background: 28, near_misses: 14, jittered: 24}
  optimizer: {name: adamw, lr: 0.003, weight_decay: 0.3, warmup_steps: 250, decay: cosine}
  new_layer_boost: 1
  shift_weight: 1
  regression: {layer: fc7, per_class: false, ridge: 10, min_iou: 0.35, max_examples: 60000}
  candidates: {softmax_weight: 0.25}
  rescoring:
    use: best  # the rescorer that does best on validation
    structured: {ranking: [marginals], nms_iou: [1.0, 0.5], c: [0.1, 1]}

trainer:
  max_epochs: 48
  validations: 3

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  backbone:
    weights: none
  model:
    proposals: {side: 160}
    regions: {size: 448}
