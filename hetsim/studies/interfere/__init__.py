"""`hetsim interfere`. The function of that name is in `study`."""
