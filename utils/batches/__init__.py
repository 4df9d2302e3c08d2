"""From labelled and unlabelled photos to augmented training batches."""
