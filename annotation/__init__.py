"""Tag completion: a network proposes tags, similar images bring more, and a concept lattice weighs them.

Start at `completion.py`, which has the steps of the method. `docs/annotation.md` has its formulas.

In shapes, Q counts the images to be tagged (the queries), N the images of the bank, T the tags, k the neighbours of a
query, and D the features of an image.
"""
