"""Operators that ONNX lacks: declaring them, typing their nodes, and computing them on the host."""
