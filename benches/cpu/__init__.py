"""The `cpu` target beside ONNX Runtime and OpenVINO."""
