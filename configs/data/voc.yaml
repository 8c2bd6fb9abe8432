_target_: espalier.data.datamodules.voc.VocDataModule
root: ${oc.env:ESPALIER_DATA,null}  # holds VOCdevkit/ or TrainVal/, or is a year's own folder
custom_reader: null  # your own reader in place of VOC's, such as {_target_: my_code.MyReader}
year: null       # default: 2011, or else the only year there is
split: official  # or halves: all labelled images, split evenly into training and test, as in the article
val_share: 0.3   # the share of the training images that is held out for the rescorers, if `val` is the test split
draw: stratified  # by class; or plain, as runs of formats 1 and 2 drew their splits
limit: null      # keeps only the first N images of each list
batch_size: auto # over all devices. auto: base_batch_size, and more on more than 4 devices
base_batch_size: 8
workers: auto

sample:
  root: null
