"""The article's context model: a structured SVM over the layout of an image's boxes."""
