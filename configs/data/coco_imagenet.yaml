_target_: espalier.data.datamodules.joint.JointDataModule
root: ${oc.env:ESPALIER_DATA,null}  # holds a box set and perhaps imagenet/, or is a box set's own folder
boxes: null              # a box set's folder, COCO file or data.yaml, if it is not under root
box_format: null         # one of configs/box_formats.yaml. Default: the first of these that is there
custom_reader: null      # your own reader of a box format, such as {_target_: my_code.MyReader}
year: null               # of VOC. Default: 2011, or else the only year there is
labels: null             # an ImageNet folder or any folder of class folders, if it is not under root; or none
labels_per_box: 4        # label-only images for each image with boxes
max_label_classes: 9000  # keeps the classes with the most images. ILSVRC's 200 detection classes always stay
val_share: 0.1           # the share of the training images that is held out for validation, up to 5,000 images
draw: stratified         # by class; or plain, as runs of formats 1 and 2 drew their splits
memorise: null           # see debug=memorise

batch_size: auto         # over all devices. auto: base_batch_size, and more on more than 4 devices
base_batch_size: 64      # halved, down to 8, for a small data set
workers: auto            # for each device
# With model.frozen, training sees cached feature maps, whose size and colours are fixed. Then the second value of each
# `unless_frozen` holds.
train_sizes: ${unless_frozen:[320, 352, 384, 416, 448, 480, 512, 544, 576, 608], null}  # null: only `size`
size: 544                # for evaluation and prediction. auto: from the sizes of the objects
fit: stretch             # to a square, as darknet of 2017; letterbox, as later versions; or area, which keeps the shape
max_boxes: 30            # a training image with more keeps this many, chosen at random. null: all
# With fit=area, training sees square windows of the images.
window: 1                # their side, as a share of `size`. auto: the smallest that holds nearly every object
balance: 0               # the share of them that is centred on an object, whose class is drawn evenly
augmentation:
  jitter: 0.2            # each edge moves by up to this share of the image. With fit=area, each side's zoom varies so
  flip: 0.5              # the chance of mirroring an image from left to right
  hue: ${unless_frozen:0.1, 0}
  saturation: ${unless_frozen:0.75, 1}  # a factor between 1 and this, inverted half the time
  exposure: ${unless_frozen:0.75, 1}
  # These need fit=area.
  zoom: 1                # objects grow or shrink by up to this factor
  vertical_flip: 0       # the chance of mirroring a window from top to bottom
  quarter_turns: false   # turn each window by a random multiple of 90 degrees
  mosaic: 0              # the chance that a window is pieced together from four images
custom_augmentation: null  # your own, such as {_target_: my_code.Cutout, size: 8}. It runs before the colours change

sample:
  root: null
