_target_: annotation.module.Annotation
head: softmax  # fine-tune the backbone under a softmax; or kernel: freeze it, and fit a kernel ridge on its features

optimizer:     # for the softmax head
  name: sgd
  lr: 0.01
  lr_batch_size: null
  small_batch_power: 1
  momentum: 0.9
  weight_decay: 0.0005
  warmup_steps: 200
  warmup_power: 1
  decay: steps
  drops_at: [0.222222, 0.444444, 0.666667, 0.888889]  # every 20 of 90 epochs

kernel:
  views: [224, 154]  # an image gets the area of a square of each side. Every second view is mirrored
  sharpness: 1.0     # the kernel is exp(sharpness x (cosine - 1))
  ridge: 0.05
  centres: 6000      # exact up to so many images
  conditioning: 0.8  # how far given tags move the others

regions:
  most: 5
  max_cut: 0.3
  colour_spread: 6
  search: {side: 192, min_side: 12, most: 1000}

completion:
  variance: 0.8  # that PCA keeps
  # Of the relatedness of two concepts:
  alpha: 0.25
  beta: 0.25
  gamma: 0.5
  sigma: 0.1
  tau: 1
  # Validation picks from each list, once for annotation and once for completion:
  neighbours: [5, 10, 15, 25]
  first_tags: [1, 2, 3, 5, regions]  # so many of the whole image's likeliest tags, or each region's likeliest
  reading: [own, chain]
  fusion: [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
  sharpness: [1]  # the power of a neighbour's similarity
  trust: [1]      # the power of its relatedness
  quota: [0]      # annotation may give a tag of n validation images to about quota x n + bonus. 0: no such rule
  bonus: [0]

custom_loss: null  # a class of your own that changes the loss terms: see docs/extending.md
