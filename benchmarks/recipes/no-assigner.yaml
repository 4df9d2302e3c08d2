# The paper's table 5: uncertain boxes are background.
extends: paper
ssod: {assigner: {enabled: false}}
