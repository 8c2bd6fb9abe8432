# espalier check data.root=FOLDER [experiment=NAME] [key=value ...]
#
# Reads a data set as training would, without training. It takes the settings of `espalier train`.
# It prints the count of each class and the problems that it finds. It writes all problems to problems.csv, and to a
# report.html that also shows some images with their labels drawn.
# The exit status is 2 if training would stop at these problems.

# If you name no experiment, these settings are tried in turn, until one finds its kind of data: boxes, tags or labels.
tried:
  - [experiment=yolo9000, model.tree=none]
  - [experiment=annotation]
  - [experiment=darknet19, model.tree=none]
