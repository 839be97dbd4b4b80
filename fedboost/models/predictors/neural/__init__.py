"""Predictors that need the extra `neural`. PyTorch is imported only once one of them scores."""
