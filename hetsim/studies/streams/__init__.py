"""`hetsim streams`: speed-up from overlap. The entry point is `study.streams`."""
