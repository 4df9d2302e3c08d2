# Efficient Teacher's Figure 4b: one run with a burn-in, without the epoch adaptor.
extends: efficient-teacher
ssod: {thresholds: {enabled: false}, domain: {enabled: false}}
