"""Decoding, finding, resizing and drawing images."""
