# Efficient Teacher's Table 6: a fixed high threshold. The table tries 0.4 to 0.7.
extends: efficient-teacher
ssod: {thresholds: {high_from: fixed, high: 0.5}}
