"""Annotation formats, each read into the one record type."""
