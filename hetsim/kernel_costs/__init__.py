"""Where a kernel's cost comes from: a given time, a stored profile or its source."""
