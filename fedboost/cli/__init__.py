"""The fedboost command."""
