# Domain adaptation: labels from uav-zurich, and only photos from uav-bonn, which is what is scored.
labeled: uav-zurich.yaml
unlabeled: uav-bonn.yaml
val: uav-bonn.yaml
