"""A whole run on the server, and its run folder."""
