"""The ClientApp: it loads its own rows and scores what it is sent."""
