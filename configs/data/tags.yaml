_target_: espalier.data.datamodules.tags.TagDataModule
root: ${oc.env:ESPALIER_DATA,null}  # holds a set, or is its own folder
kind: null      # corel5k, table, coco, yolo or voc. Default: the first of these that is there
labels: null    # a .csv or .tsv of file names and tags, or a folder of Corel5k's labels, if not in root
year: null      # of VOC. Default: 2011, or else the only year there is
val_share: 0.1  # of the training images, and at most 5,000, are held out for validation
draw: stratified  # by class; or plain, as runs of formats 1 and 2 drew their splits
limit: null     # only so many training images, and test images, evenly spread

# For fine-tuning:
batch_size: auto  # over all devices. auto: base_batch_size, and more on more than 4 devices
base_batch_size: 32
workers: auto
size: 224       # images are stretched to this square
cropping:
  sides: [0.7, 1.0]  # of the crop, as shares of the image's. 224 of 256 is 0.875
  aspect: null       # keep the image's shape
  rotation: 10       # degrees
  flip: 0.5

sample:
  root: null
