"""`hetsim subset`. The function of that name is in `study`."""
