# For a checkpoint of experiment=rescore, `source` is a COCO results file or a folder of VOC's per-class text files.
# If it was trained on several detectors, `source` lists theirs in the same order.
_target_: rcnn_context.result_rescorer.ResultRescorer
rescorer: null  # nms, soft_nms, structured, boosted, stacked, visual or best. Default: the one that the run used
threshold: null # the lowest new score to keep. Default: all that the rescorer does not suppress
images: null    # the folder of the images, for the rescorer visual. If their ids are no names, add annotations=
explain: false  # name the boxes that moved each score, and draw them
results:        # not for the command line
  reader: espalier.data.formats.results.read_results
  writer: rcnn_context.result_writing.RescoredFiles
