"""Prediction and export from a checkpoint, without Lightning."""
