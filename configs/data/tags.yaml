_target_: espalier.data.datamodules.tags.TagDataModule
root: ${oc.env:ESPALIER_DATA,null}  # holds a set, or is its own folder
kind: null      # corel5k, table, one of configs/box_formats.yaml, or keywords. Default: the first that is there
labels: null    # a .csv or .tsv of file names and tags, or a folder of Corel5k's labels, if not in root
custom_reader: null  # your own reader of a box format, such as {_target_: my_code.MyReader}. Classes become tags
year: null      # of VOC. Default: 2011, or else the only year there is
val_share: 0.1  # the share of the training images that is held out for validation, up to 5,000 images
draw: stratified  # by class; or plain, as runs of formats 1 and 2 drew their splits
limit: null     # keeps only this many images of each of the set's splits, evenly spread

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
custom_augmentation: null  # your own, such as {_target_: my_code.Cutout, size: 8}. It runs after the cropping

sample:
  root: null
