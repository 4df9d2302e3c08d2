"""Pretraining a start that knows plants, on the labelled photos of several fields."""
