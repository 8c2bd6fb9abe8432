# For an R-CNN checkpoint:
_target_: rcnn_context.predictors.RcnnPredictor
rescorer: null  # nms, soft_nms, structured, boosted, stacked, visual or best. Default: the one that the run used
threshold: null # the lowest score to show. Default: the layout of the article's model, or the threshold that validated best
explain: false  # name the boxes that moved each score, and draw them
