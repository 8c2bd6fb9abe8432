defaults:
  - rescoring: default

_target_: rcnn_context.modules.rescore.Rescore
