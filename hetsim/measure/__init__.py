"""Timing plans on real devices."""
