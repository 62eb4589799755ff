"""Readers of profilers' traces."""
