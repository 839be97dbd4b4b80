"""Masks, noise and their accounts, on plain bytes and arrays."""
