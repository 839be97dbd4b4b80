"""Showing a finished run: in the terminal, and as a page."""
