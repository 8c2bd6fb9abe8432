defaults:
  - rescoring: default

_target_: rcnn_context.modules.rescore.Rescore
images: true  # also fit the rescorer `visual`, if the data has its image files
size: 336     # the backbone sees an image with the area of a square of this side

sample:
  images: false  # so that nothing is downloaded
