"""Models that are too large to copy: their parts, where those are, and who holds one in memory."""
