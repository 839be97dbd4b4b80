"""The `fedboost` command, and its Python twins `run` and `compare`."""
