# Wang et al., "Consistent-Teacher: Towards Reducing Inconsistent Pseudo-Targets in Semi-supervised Object Detection":
# each class's threshold comes from a Gaussian mixture of its recent scores, and priors are assigned by their cost.
# Departure: the paper uses a RetinaNet with a feature alignment head (FAM-3D). Here the detector keeps its own head,
# with quality focal loss on objectness and CIoU loss on boxes.
# Departure: the threshold is never below the teacher's confidence threshold.
# Departure: half of a batch is labelled, not a fifth. The optimiser, augmentation, burn-in and EMA (the paper's decay
# is 0.9995) are those of efficient-teacher.yaml, and the loss gains suit that optimiser.
extends: efficient-teacher

loss:
  dynamic: {enabled: true, cost: focal, box: 0.15, cls: 0.02, obj: 0.02}

ssod:
  weight: 2
  assigner: {enabled: false}
  thresholds: {high_from: mixture, high_floor: 0.05}
  domain: {enabled: false}
