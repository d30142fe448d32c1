"""Operators that ONNX does not have."""
