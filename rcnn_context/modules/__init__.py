"""The LightningModules of R-CNN and of rescoring alone."""
