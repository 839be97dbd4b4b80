"""Settings, the mode of a run, errors, and the plumbing that every other package uses."""
