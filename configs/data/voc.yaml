_target_: espalier.data.datamodules.voc.VocDataModule
root: ${oc.env:ESPALIER_DATA,null}  # holds VOCdevkit/ or TrainVal/, or is a year's own folder
year: null       # default: 2011, or else the only year there is
split: official  # or halves: all labelled images, split evenly into training and test, as in the article
val_share: 0.3   # of the training images are held out for the rescorers, where `val` is not free for that
draw: stratified  # by class; or plain, as runs of formats 1 and 2 drew their splits
limit: null      # only the first so many images of each list
batch_size: auto # over all devices. auto: base_batch_size, and more on more than 4 devices
base_batch_size: 8
workers: auto

sample:
  root: null
