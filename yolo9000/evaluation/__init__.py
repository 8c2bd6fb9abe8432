"""Validation and test: predictions for each image, their metrics, and images for the report."""
