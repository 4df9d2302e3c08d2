# Chen et al., "Label Matching Semi-Supervised Object Detection": re-distributed thresholds. Each class gets as many
# pseudo-labels per photo as it has in the labelled photos, and the best fifth of them are reliable.
# Departure: the paper uses a Faster R-CNN, and trains an uncertain box's proposals on the teacher's class
# probabilities. A one-stage detector has no proposals, so the box's priors are trained on the teacher's objectness, and
# uncertain boxes are not promoted when many proposals agree.
# Departure: the paper scores 10,000 photos again every 1,000 steps. We count the teacher's boxes during training.
# Departure: the optimiser, augmentation, burn-in and EMA are those of efficient-teacher.yaml.
extends: efficient-teacher

ssod:
  weight: 2
  assigner: {box_objectness: 1}
  thresholds: {low: 0.05, high_floor: 0.05, reliable_ratio: 0.2}
  domain: {enabled: false}
