"""`passmgr.InferenceSession`, which stands in for ONNX Runtime's class."""
