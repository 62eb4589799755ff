"""`hetsim validate`: predictions against real runs. The entry point is `study.validate`."""
