"""Which photos are labelled, unlabelled and held out for validation."""
