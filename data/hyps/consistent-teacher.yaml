# Wang et al., "Consistent-Teacher: Towards Reducing Inconsistent Pseudo-Targets in Semi-supervised Object Detection":
# each class's threshold comes from a Gaussian mixture of its recent scores, and slots are assigned by their cost.
# Departure: it is a RetinaNet with a head that aligns features (FAM-3D). Here the head is the detector's own, whose
# objectness is taught by quality focal loss, and its boxes by CIoU.
# Departure: the threshold is at least the teacher's least score.
# Departure: a batch is half labelled, not a fifth. The optimiser, augmentation, burn-in and average (its decay is 0.9995)
# are efficient-teacher.yaml's, and the gains suit that optimiser.
extends: efficient-teacher

loss:
  dynamic: {enabled: true, cost: focal, box: 0.15, cls: 0.02, obj: 0.02}

ssod:
  weight: 2
  assigner: {enabled: false}
  thresholds: {high_from: mixture, high_floor: 0.05}
  domain: {enabled: false}
