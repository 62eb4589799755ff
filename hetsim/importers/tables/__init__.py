"""Readers of CSV tables."""
