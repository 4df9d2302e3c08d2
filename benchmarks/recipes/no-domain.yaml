# The paper's table 6: no domain adaptation.
extends: paper
ssod: {domain: {enabled: false}}
