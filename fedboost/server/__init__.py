"""A whole run on the server, from its settings to its summary."""
