"""The ONNX importer and exporter."""
