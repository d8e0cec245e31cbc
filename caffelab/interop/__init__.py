"""Importing PyTorch modules and ONNX files as nets, and exporting nets to ONNX."""
