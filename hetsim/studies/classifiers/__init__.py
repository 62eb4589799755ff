"""Machine-learning baselines for `map` and `interfere`."""
