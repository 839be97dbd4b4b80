"""The mathematics, in NumPy: no Flower, Ray, files or scikit-learn."""
