"""The formats in which a model is stored and sent."""
