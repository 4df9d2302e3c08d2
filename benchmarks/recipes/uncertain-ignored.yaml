# Efficient Teacher's Table 5: uncertain pseudo-boxes teach nothing, not even that they are bare ground.
extends: efficient-teacher
ssod: {assigner: {uncertain: ignored}}
