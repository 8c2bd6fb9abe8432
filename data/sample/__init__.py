"""The built-in sample: cartoon scenes, drawn from a seed and saved in the real file formats."""
