"""`hetsim map`: which processor should run a workload. The entry point is `study.map`."""
