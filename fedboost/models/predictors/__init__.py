"""The classes of fitted predictor: the objects that a stored model becomes when it is loaded."""
