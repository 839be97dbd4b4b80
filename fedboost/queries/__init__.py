"""The questions of set-up and evaluation. Those of a round are with their methods."""
