# espalier predict ckpt=RUN source=photos/ [key=value ...]
#
# Runs a checkpoint on images. It writes predictions.json, and draws the predictions into pictures/.
# Each kind of model has options of its own too, such as threshold.
#
# If the run used code of your own, add the --config-dir that it was trained with.

ckpt: null         # a checkpoint file, or a run folder for its best checkpoint
source: null       # an image, a folder (searched at any depth), or a pattern such as 'photos/**/*.jpg'
pictures: true     # also draw the predictions. With a format, the default is false
format: null       # also write a detector's boxes for scoring: coco (results.json) or voc (a text file for each class).
                   # For a tagger: xmp, the sidecar files that photo managers read
annotations: null  # for format=coco: the COCO instances file whose ids to use. Default: file names, and training's ids
batch_size: null   # images in one forward pass. Default: 32 on a GPU, 2 on a CPU
accelerator: auto  # cpu, cuda, or auto: cuda if there is a GPU
precision: auto    # 32, bf16, 16, or auto: bf16 if the hardware has it, else 32
cache:
  dir: null        # keeps a tagger's features and the embeddings of names. Default: espalier in the user's cache folder
run:
  dir: null        # the folder to write to. Default: runs/predict-<experiment>-<time>

# This block is not for the command line. It holds the writer of each format, and the defaults that suit scoring.
# With a format, only the classes that had training boxes are predicted, unless you set classes.
results:
  defaults: {threshold: 0.005, nms: classes, max_detections: 100, as_eval: true}
  coco: espalier.data.formats.result_writers.CocoWriter
  voc: espalier.data.formats.result_writers.VocWriter
