"""Scoring tags from pixels. A tagger (`networks.py`) extracts features, and a head (`heads.py`) scores them."""
