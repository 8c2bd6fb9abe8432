# @package _global_
# Tag completion for your own photos, on a frozen DINOv2-small and SigLIP 2.
defaults:
  - override /data: tags
  - override /model: annotation
  - override /backbone: timm

model:
  head: kernel  # kernel ridge regression, which is solved without gradient steps
  text_model: google/siglip2-base-patch16-224  # used where the extra [names] is installed
  completion:
    variance: 0.9
    least_gain: 2
    # Validation picks one value from each list. model/annotation.yaml describes them.
    neighbours: [5, 10, 15, 25, 40, 60]
    first_tags: [0, 1, 2, 3, 5]
    sharpness: [1, 2, 4, 6, 8, 12]
    trust: [1, 2, 3]
    implications: [0, 0.25, 0.5, 1]
    quota: [0, 0.5, 0.75, 1]
    bonus: [0, 5, 10, 15]

# What differs under recipe=sample, the short run that you get when you name no data.
sample:
  backbone:
    weights: none
  model:
    text_model: null
