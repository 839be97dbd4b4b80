"""A run as it is stored and shown: its plan, folder, summary and report. No Flower is needed."""
