# Efficient Teacher's Table 5: uncertain pseudo-labels are ignored regions, neither objects nor background.
extends: efficient-teacher
ssod: {assigner: {uncertain: ignored}}
