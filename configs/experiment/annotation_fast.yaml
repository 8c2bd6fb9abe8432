# @package _global_
# Lattice completion, with a kernel head on a frozen DINOv2-small.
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
    quota: [0, 0.5, 0.75, 1]
    bonus: [0, 5, 10, 15]

sample:
  backbone:
    weights: none
