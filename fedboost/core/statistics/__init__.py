"""The statistics of a report, with their errors. Each is worked out from sums over rows."""
