"""Everything between the scripts and the networks."""
