# The paper's table 4.
extends: paper
scales: [1]
