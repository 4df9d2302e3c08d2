# Efficient Teacher with NanoDet-Plus's dynamic soft label assigner (DSLA) and assign guidance module (AGM). This was
# proposed as its next step, and never published.
# Departure: slots far from a plant's centre cost more, as in RTMDet. Boxes are taught by CIoU, not by GIoU and
# distribution focal loss, since our heads give no distributions. The gains suit efficient-teacher.yaml's optimiser.
# Departure: the guide's towers are as wide as the neck, not twice, each level has its own, and they start by changing
# nothing. It is detached after the same share of the run as 10 epochs are of 300.
extends: efficient-teacher

loss:
  dynamic: {enabled: true, box: 0.15, cls: 0.02, obj: 0.1, guide: {enabled: true}}
