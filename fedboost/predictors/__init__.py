"""Predictors, their safe formats, the pool and the finished ensemble."""
