"""From pixels to boxes. Only pytorch.py imports torch."""
