"""`hetsim validate`. The function of that name is in `study`."""
