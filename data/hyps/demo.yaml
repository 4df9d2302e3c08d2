# The paper's method, made to fit a few minutes on the drawn field, from random weights.
extends: paper
scales: [1]
length: {epochs: 1, min_steps: 1000}
optimiser: {name: AdamW, lr0: 0.004, lrf: 0.1, momentum: 0.9, weight_decay: 0.02, warmup_steps: 50}
loss: {cls: 10, obj: 10}
ssod:
  burn_in: 0.5
