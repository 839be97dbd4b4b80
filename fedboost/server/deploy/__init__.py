"""Real deployments: writing one, and what runs in its server's containers."""
