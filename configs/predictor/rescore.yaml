# For a checkpoint of experiment=rescore, `source` is a COCO results file or a folder of VOC's per-class text files:
_target_: rcnn_context.predictors.ResultRescorer
reader: espalier.data.formats.results.read_results
rescorer: null  # nms, soft_nms, structured, boosted or best. Default: the one that the run used
threshold: null # the lowest new score to keep. Default: all that the rescorer does not suppress
