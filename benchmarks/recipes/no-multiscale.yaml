# The paper's table 4: no multi-scale backbone.
extends: paper
scales: [1]
