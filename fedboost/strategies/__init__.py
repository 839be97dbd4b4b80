"""FedBoost and AFLBoost as Flower strategies."""
