"""Studies made of many runs: the paper's experiments, sweeps and comparisons."""
