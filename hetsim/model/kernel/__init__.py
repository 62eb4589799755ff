"""How long one kernel takes alone."""
