"""A run as it is stored: its records, its folder and its result. Nothing here imports Flower."""
