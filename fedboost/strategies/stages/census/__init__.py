"""Learning what the plan needs to know of the sites' data, in the way that a protection allows."""
