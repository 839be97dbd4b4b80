"""The names of a run folder's files, for those who write them and those who read them."""

FORMAT = 1
SETUP = "setup.json"  # written first and removed last, so it marks the folder as a run's
POOL = "pool"
EXPERIMENT = "experiment.toml"
CHECKPOINT = "checkpoint.npz"
HISTORY = "history.csv"
WEIGHTS = "weights.csv"
SITES = "sites.csv"
VALIDATION = "validation.csv"  # not among `RESULTS`, since a user's own data may have this name
OUTCOME = "outcome.json"
MODEL = "model.fedboost"
OWN = "own-models.zip"  # of a joint run's simulated sites
STORES = ".fedboost-sites"  # simulated clients' stores: kept for a resume, removed at the end
PARTS = "parts"  # in a site's store: the parts of large models
VERDICT = "verdict.json"  # in a site's store, beside its own model
VALIDATION_PAGE = "validation.html"  # there too, after a validation
TUNING = "tuning.json"  # there too, until the site has made its model and verdict
STATEMENT = "privacy.txt"
REPORT = "report.html"
SUMMARY = "summary.json"  # written last, so it marks a finished run
RESULTS = (SUMMARY, REPORT, STATEMENT, MODEL, OWN, OUTCOME, SITES, WEIGHTS, HISTORY)
