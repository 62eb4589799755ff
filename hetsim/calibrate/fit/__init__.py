"""Fitting a system's parameters to the probes' measured times."""
