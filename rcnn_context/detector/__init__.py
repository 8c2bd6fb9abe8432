"""R-CNN itself: region networks, SVMs and box regression."""
