"""The detector and the classifier as ONNX graphs."""
