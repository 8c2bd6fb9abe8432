# VGG16. Its other settings are those of vgg19.yaml.
defaults:
  - vgg19

depth: 16
