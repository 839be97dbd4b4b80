"""The kind of a run."""

# Every client answers every joint round with about 300 kB, however few its rows: 300 MB in all.
MOST_JOINT_CLIENTS = 1_000
