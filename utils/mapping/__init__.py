"""From detections to places on the ground, and to a map that a sprayer can follow."""
