"""`fedboost reproduce`: the experiments of the FedBoost paper's appendix."""
