defaults:
  - vgg19

depth: 16
