# espalier check data.root=FOLDER [experiment=NAME] [key=value ...]
#
# Reads a data set as training would, without training. It takes the settings of `espalier train`.
# It prints the count of each class and the problems that it finds. It writes all problems to problems.csv, and to a
# report.html that also shows some images with their labels drawn.
# The exit status is 2 if training would stop at these problems.
#
# espalier check ckpt=RUN [key=value ...]
#
# Also ranks the labels that are probably wrong or missing, in the report and in label_issues.csv. It checks the run's
# own data, unless you name other data as you would for `espalier eval`. Your files are never changed.

# A model cannot judge the labels that it has learnt. So those images are dealt into folds, and a new model is trained
# for each fold on the other images. Each takes as many epochs as the checkpoint, unless trainer.max_steps sets its
# steps. With 0, only the images that the checkpoint has not seen are checked.
folds: 3

# If you name no experiment, these settings are tried in turn, until one finds its kind of data: boxes, tags or labels.
tried:
  - [experiment=yolo9000, model.tree=none]
  - [experiment=annotation]
  - [experiment=darknet19, model.tree=none]
