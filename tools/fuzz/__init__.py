"""Seeded random ONNX graphs, compared with ONNX Runtime and onnx.reference."""
