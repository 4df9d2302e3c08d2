# Efficient Teacher's Figure 4a: a run on the labels alone, and then a semi-supervised one from its weights.
# Open: the second run still sees the labelled photos.
extends: joint-burn-in.yaml
ssod: {restart: true}
