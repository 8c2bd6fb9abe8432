"""The detector and the classifier in other programs' formats: ONNX, and darknet's files."""
