# espalier check data.root=FOLDER [experiment=NAME] [key=value ...]
#
# Takes the words of `espalier train`, and reads the data without training. It prints the count of each class and
# every problem, and writes them to report.html, with a sheet of images, and to problems.csv.
# The exit status is 2 if training would stop.

tried:  # without an experiment, the first that finds its kind of data
  - [experiment=yolo9000, model.tree=none]
  - [experiment=annotation]
  - [experiment=darknet19, model.tree=none]
