"""What an image says about a detector's boxes: where their edges belong, and whether they look like their class."""
