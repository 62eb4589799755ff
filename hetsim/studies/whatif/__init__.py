"""`hetsim whatif`. The function of that name is in `study`."""
