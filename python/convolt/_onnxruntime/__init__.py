"""ONNX Runtime's Python interface, over the extension. docs/onnxruntime.md says what differs."""
