"""`hetsim bench`: a suite of workloads in every mode. The entry point is `study.bench`."""
