"""What a client holds: its rows under a plan, the models that it fits, and their scores."""
