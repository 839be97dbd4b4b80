"""Asking the clients: the only code that talks to a Flower `Grid`."""
