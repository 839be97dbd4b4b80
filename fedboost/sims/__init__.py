"""Simulations and the engines that run them."""
