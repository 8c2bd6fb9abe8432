# For an R-CNN checkpoint:
_target_: rcnn_context.predictors.RcnnPredictor
rescorer: null  # nms, soft_nms, structured, boosted or best. Default: the one that the run used
threshold: null # the lowest score to show. Default: the structured model's layout, or the threshold that validated best
