"""The stages of a run, and the state that they share."""
