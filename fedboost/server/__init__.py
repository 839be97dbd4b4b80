"""A whole run, from its settings to its folder, and the deployment that carries it out."""
