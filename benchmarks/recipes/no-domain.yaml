# The paper's table 6.
extends: paper
ssod: {domain: {enabled: false}}
