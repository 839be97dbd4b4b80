"""A model as one ONNX file that takes raw columns."""
