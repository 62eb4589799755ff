"""`hetsim streams`. The function of that name is in `study`."""
