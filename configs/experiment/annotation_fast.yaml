# @package _global_
# The same completion, with a kernel head on a frozen DINOv2-small.
defaults:
  - override /data: tags
  - override /model: annotation
  - override /backbone: timm

model:
  head: kernel
  completion:
    variance: 0.9
    neighbours: [5, 10, 15, 25, 40, 60]
    first_tags: [0, 1, 2, 3, 5]
    sharpness: [1, 2, 4, 6, 8, 12]
    trust: [1, 2, 3]
    balance: [0, 0.25, 0.5, 0.75, 1]
    floor: [0, 0.05, 0.1, 0.15, 0.2, 0.3]

sample:
  backbone:
    weights: none
