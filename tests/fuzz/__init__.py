"""Random ONNX models, and what must hold of any pipeline on them. benchmarks/fuzz.py makes long runs."""
