"""The context model of Desai, Ramanan and Fowlkes (2009): a structured SVM over the layout of an image's boxes."""
