# For an R-CNN checkpoint:
_target_: rcnn_context.predictor.RcnnPredictor
rescorer: null  # default: the one that the run reported; or nms, soft_nms, structured or boosted
threshold: 0.5  # on the rescored score. Above 0.5 is the chosen layout
