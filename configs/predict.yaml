# python predict.py ckpt=RUN/checkpoints/best.ckpt source=photos/ [key=value ...]

ckpt: null
source: null       # an image, a folder, or a pattern such as 'photos/**/*.jpg'
pictures: true     # also draw the predictions
format: null       # for boxes, also write coco results or voc devkit files
annotations: null  # a COCO instances file, for its ids. Default: the images' names, and the ids of training
batch_size: null   # default: 32 on a GPU, 2 on a CPU
accelerator: auto  # auto, cpu or cuda
precision: auto    # auto, 32, bf16 or 16
run:
  dir: null        # default: runs/predict-<experiment>-<time>

results:           # with a format, the classes are those that had boxes, and nothing is drawn, unless you say otherwise
  defaults: {threshold: 0.005, nms: classes}
  coco: espalier.data.formats.result_writers.CocoWriter
  voc: espalier.data.formats.result_writers.VocWriter
