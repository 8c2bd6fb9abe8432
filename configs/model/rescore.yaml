defaults:
  - rescoring: default

_target_: rcnn_context.rescore_module.Rescore
