# Tag completion. docs/annotation.md defines the terms.
_target_: annotation.module.Annotation
head: softmax  # fine-tune the backbone under a softmax; or kernel: freeze it, and fit a kernel ridge on its features
text_model: null  # for the kernel head: a SigLIP model, which adds its features and scores tags by their names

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

kernel:              # for the kernel head
  views: [224, 154]  # an image is resized to the area of a square of each side. Every second view is mirrored
  dimensions: 1024   # the features are projected on so many axes. null: on none
  sharpness: 1.0     # the kernel is exp(sharpness x (cosine - 1))
  ridge: [0.1, 0.3, 1]  # the weight of the L2 penalty. Validation picks one
  centres: 6000      # the most training images that the kernel compares with. Up to so many, the fit is exact
  conditioning: [0, 0.2, 0.4, 0.6, 0.8]  # how far given tags move the scores of the others. Validation picks one

regions:             # for first_tags=regions
  most: 5            # regions in an image
  max_cut: 0.3       # a region whose best normalized cut costs more stays whole
  colour_spread: 6   # the distance in Lab colour at which the similarity of two superpixels is 1 / e
  search: {side: 192, min_side: 12, most: 1000}  # selective search, which gives each region its box

completion:
  variance: 0.8  # the share of the features' variance that PCA keeps

  # The constants of Rel, the relatedness of two concepts:
  alpha: 0.25  # the weight of shared images
  beta: 0.25   # the weight of shared tags
  gamma: 0.5   # the weight of nearness in the Hasse diagram
  sigma: 0.1   # the gain for each level of depth
  tau: 1       # the distance at which nearness is a half

  least_gain: 0  # completion is left to the network unless the lattice gains so many standard errors on validation

  # Validation picks from each list, once for images without tags and once for images with some:
  neighbours: [5, 10, 15, 25]
  first_tags: [1, 2, 3, 5, regions]  # so many of the whole image's likeliest tags, or each region's likeliest
  reading: [own, chain]              # two ways from the relatedness of concepts to that of images
  fusion: [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]  # the neighbours' weight. The network has the rest
  sharpness: [1]  # the power of a neighbour's similarity in its vote
  trust: [1]      # the power of its relatedness
  implications: [0]  # for the kernel head: the power of the lift that the given tags imply for a score
  # A tag that is expected on n validation images gets the threshold that quota x n + bonus of them exceed:
  quota: [0]      # 0: tags have no thresholds of their own
  bonus: [0]

custom_loss: null  # a class of your own that changes the loss terms: see docs/extending.md
