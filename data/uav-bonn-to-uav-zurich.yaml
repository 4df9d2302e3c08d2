# Domain adaptation: labels from uav-bonn, and only photos from uav-zurich, which is what is scored.
labeled: uav-bonn.yaml
unlabeled: uav-zurich.yaml
val: uav-zurich.yaml
