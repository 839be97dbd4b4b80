"""`fedboost compare`: the product and its alternatives, on one split."""
