"""`hetsim bench`. The function of that name is in `study`."""
