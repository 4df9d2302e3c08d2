# Liu et al., "Unbiased Teacher for Semi-Supervised Object Detection": one fixed threshold, and focal loss against class
# imbalance. Pseudo-labels have no box loss.
# Departure: the paper uses a Faster R-CNN, with focal loss on a softmax that includes a background class. Here focal
# loss is applied to objectness and to each class.
# Departure: the threshold is 0.5, not 0.7. Our scores are multiplied by the predicted IoU, so few would reach 0.7.
# Departure: the optimiser, augmentation, burn-in and EMA (the paper's decay is 0.9996) are those of
# efficient-teacher.yaml.
extends: efficient-teacher

loss: {focal: 2}

ssod:
  weight: 4
  assigner: {enabled: false, boxes: false}
  thresholds: {enabled: false, high: 0.5}
  domain: {enabled: false}
