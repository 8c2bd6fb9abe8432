# For an R-CNN checkpoint:
_target_: rcnn_context.predictors.RcnnPredictor
rescorer: null  # default: the one that the run reported; or nms, soft_nms, structured or boosted
threshold: null # the lowest score to show. Default: the structured model's layout, or the cut that validated best
