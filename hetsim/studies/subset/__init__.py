"""`hetsim subset`: a few workloads that represent many. The entry point is `study.subset`."""
