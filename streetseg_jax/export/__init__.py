"""ONNX files and quantisation."""
