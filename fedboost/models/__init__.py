"""Fitted predictors: their safe formats, the pool, joint models, and the finished ensemble."""
