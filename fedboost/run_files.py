"""The names of a run folder's files, for those who write them and those who read them."""

FORMAT = 1
SETUP = "setup.json"  # written first and removed last, so it marks the folder as a run's
POOL = "pool"
EXPERIMENT = "experiment.toml"
CHECKPOINT = "checkpoint.npz"
HISTORY = "history.csv"
WEIGHTS = "weights.csv"
SITES = "sites.csv"
OUTCOME = "outcome.json"
MODEL = "model.fedboost"
OWN = "own-models.zip"  # of a joint run's simulated sites
REPORT = "report.html"
SUMMARY = "summary.json"  # written last, so it marks a finished run
RESULTS = (SUMMARY, REPORT, MODEL, OWN, OUTCOME, SITES, WEIGHTS, HISTORY)
