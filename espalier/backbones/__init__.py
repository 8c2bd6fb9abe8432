"""Networks that turn RGB from 0 to 1, (B, 3, H, W), into a feature map that covers the image."""
