# @package _global_
# Only the rescorers, on another detector's results.
defaults:
  - override /data: results
  - override /model: rescore
