"""ONNX export and INT8 quantisation."""
