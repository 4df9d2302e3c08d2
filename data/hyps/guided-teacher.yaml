# Efficient Teacher with NanoDet-Plus's dynamic soft label assigner (DSLA) and assign guidance module (AGM). This was
# proposed as its next step, and never published.
# Departure: priors far from a box's centre cost more, as in RTMDet. The box loss is CIoU, not GIoU and distribution
# focal loss, since our heads predict no distributions. The loss gains suit efficient-teacher.yaml's optimiser.
# Departure: the guidance head's towers are as wide as the neck, not twice as wide. Each level has its own, and they are
# initialised as the identity. The head is detached after 1/30 of the run, as NanoDet-Plus's is after 10 of 300 epochs.
extends: efficient-teacher

loss:
  dynamic: {enabled: true, box: 0.15, cls: 0.02, obj: 0.1, guide: {enabled: true}}
