# Domain adaptation: labelled photos from uav-zurich, and unlabelled and validation photos from uav-bonn.
labeled: uav-zurich.yaml
unlabeled: uav-bonn.yaml
val: uav-bonn.yaml
