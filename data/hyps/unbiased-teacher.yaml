# Liu et al., "Unbiased Teacher for Semi-Supervised Object Detection": one fixed threshold, and focal loss against the
# imbalance of the classes. Pseudo-boxes don't teach their position.
# Departure: it is a Faster R-CNN, whose focal loss is on a softmax that has a class for the background. Here that is
# focal loss on objectness and on each class.
# Departure: the threshold is 0.5, not 0.7. Our scores are multiplied by the overlap that the detector expects, so few
# would reach 0.7.
# Departure: the optimiser, augmentation, burn-in and average (its decay is 0.9996) are efficient-teacher.yaml's.
extends: efficient-teacher

loss: {focal: 2}

ssod:
  weight: 4
  assigner: {enabled: false, boxes: false}
  thresholds: {enabled: false, high: 0.5}
  domain: {enabled: false}
