# For a tagging checkpoint:
_target_: annotation.predictor.TagPredictor
keywords: true   # take the keywords in the photos and in their XMP sidecars as given tags
tags: null       # a .csv or .tsv of further tags that the images already have
count: null      # the most tags that are added to an image. Default: 5
threshold: null  # the lowest score at which a tag is added. Default: the one that validation chose
add_tags: null   # further tags, which are found from their names alone, as in [sunset,kayak]
balanced: false  # add the tags that test/f1 scores: a fixed number, which may favour rare tags, and no threshold
explain: false   # give the reasons for each tag, list the similar training images, and draw them with their lattice
beside_photos: false  # with format=xmp: write the sidecars beside the photos, and not into run.dir
