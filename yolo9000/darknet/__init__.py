"""Darknet-19, and darknet's `.cfg` and `.weights` files."""
