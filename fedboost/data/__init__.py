"""Clients' rows: files, the schema that all agree on, and splits."""
