"""The bridge to the onnx package. Importing that is slow, so operators do it only when they need it."""
