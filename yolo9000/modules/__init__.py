"""The LightningModules of the detector and of the classifier."""
