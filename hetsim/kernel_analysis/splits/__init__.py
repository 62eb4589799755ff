"""Checking that a workload gives the same result when it is divided."""
