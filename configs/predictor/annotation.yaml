# For a tagging checkpoint:
_target_: annotation.predictor.TagPredictor
tags: null       # a .csv or .tsv of the tags that the images already have
count: null      # add at most so many. Default: 5
threshold: null  # and none that scores less. Default: the one that validation chose
balanced: false  # add tags as test/f1 scores them: a fixed number, rare ones favoured, and no threshold unless typed
explain: false   # add the neighbours, what each contributed, and their Hasse diagram
