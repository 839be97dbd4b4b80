"""The server's side of learning: the Flower strategies, their stages, methods and federation."""
