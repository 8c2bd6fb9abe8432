_target_: espalier.data.datamodules.labels.LabelDataModule
root: ${oc.env:ESPALIER_DATA,null}  # holds imagenet/, or is its own folder
labels: null             # any folder of class folders, if it is not under root
max_label_classes: 9000  # keeps the classes with the most images
val_share: 0.1           # the share of the training images that is held out for validation, up to 5,000 images
draw: stratified         # by class; or plain, as runs of formats 1 and 2 drew their splits

batch_size: auto         # over all devices. auto: base_batch_size, and more on more than 4 devices
base_batch_size: 128
workers: auto            # for each device
size: 256
cropping:
  sides: [0.57, 2.0]     # of the crop, as shares of the image's shorter side. Darknet scales that to 448 down to 128
  aspect: 0.75           # a factor between 1 and this, inverted half the time
  rotation: 7            # degrees
  flip: 0.5
recolouring: {hue: 0.1, saturation: 0.75, exposure: 0.75}
custom_augmentation: null  # your own, such as {_target_: my_code.Cutout, size: 8}. It runs before the colours change

sample:
  root: null
