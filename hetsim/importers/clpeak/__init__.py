"""A system from the log of the clpeak benchmark."""
