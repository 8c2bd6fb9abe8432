# VGG19, the network of the paper on tag completion.
_target_: annotation.taggers.vgg.Vgg
depth: 19            # 16 or 19 layers
weights: pretrained  # pretrained (torchvision's ImageNet weights), a file of such weights, or none for a random start
batch_norm: false    # add batch norm after each convolution
dropout: 0.5         # in the dense layers
width: 1.0           # multiplies the number of filters in each layer
grid: 7              # the last feature map is pooled to grid x grid cells for the dense layers

sample:
  batch_norm: true
  dropout: 0.1
  width: 0.125
  grid: 1
