# For a checkpoint of experiment=rescore, `source` is a COCO results file or a folder of VOC's per-class text files:
_target_: rcnn_context.predictors.ResultRescorer
reader: espalier.data.formats.results.read_results
rescorer: null  # default: the one that validated best; or nms, soft_nms, structured or boosted
threshold: null # the lowest new score to keep. Default: all that the rescorer does not suppress
