"""Faster ways to the time of a plan, without an event loop."""
