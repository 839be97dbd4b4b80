"""Measurements of time and memory. Each trial is a process of its own."""
