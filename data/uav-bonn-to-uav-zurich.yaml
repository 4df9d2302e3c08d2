# Domain adaptation: labelled photos from uav-bonn, and unlabelled and validation photos from uav-zurich.
labeled: uav-bonn.yaml
unlabeled: uav-zurich.yaml
val: uav-zurich.yaml
