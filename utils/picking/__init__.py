"""Choosing the photos that are most worth labelling."""
