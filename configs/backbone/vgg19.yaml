_target_: annotation.taggers.vgg.Vgg
depth: 19
weights: pretrained  # torchvision's ImageNet weights; or a file of them; or none
batch_norm: false
dropout: 0.5
width: 1.0           # a factor on the number of filters
grid: 7              # the cells a side that the dense layers take

sample:
  batch_norm: true
  dropout: 0.1
  width: 0.125
  grid: 1
