"""Measurements of speed and accuracy. Run them from the repository root."""
