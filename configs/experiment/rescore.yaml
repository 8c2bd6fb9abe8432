# @package _global_
# Learn better scores for the boxes of any other detector, from its result files.
defaults:
  - override /data: results
  - override /model: rescore
  - override /backbone: timm
