"""`hetsim map`. The function of that name is in `study`."""
