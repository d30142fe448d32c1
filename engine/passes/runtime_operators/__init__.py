"""Writing ONNX Runtime's own operators, for the target `onnxruntime`."""
