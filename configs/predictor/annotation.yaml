# For a tagging checkpoint:
_target_: annotation.predictor.TagPredictor
tags: null       # a .csv or .tsv of the tags that the images already have
count: null      # the most tags that are added to an image. Default: 5
threshold: null  # the lowest score at which a tag is added. Default: the one that validation chose
balanced: false  # add the tags that test/f1 scores: a fixed number, which may favour rare tags, and no threshold
explain: false   # list the similar training images and what each added to the scores, and draw their lattice
