"""Scoring detections against labels, and val.py's job."""
