"""Federated learning of ensemble weights on Flower."""
