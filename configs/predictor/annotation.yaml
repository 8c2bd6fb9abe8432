# For a tagging checkpoint:
_target_: annotation.predictor.TagPredictor
tags: null       # a .csv or .tsv of the tags that the pictures already have
count: 5         # add at most so many
threshold: 0     # and none that scores less
balanced: false  # favour rare tags as test/f1 does, in place of the likeliest
explain: false   # add the neighbours, what each contributed, and their Hasse diagram
