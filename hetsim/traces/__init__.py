"""A recorded program as a plan, and its costs on other hardware."""
