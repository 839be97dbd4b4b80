"""Models of scikit-learn, stored in the skops format."""
