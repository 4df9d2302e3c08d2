# Domain adaptation: labels from sugarbeet, and only photos from sunflower, which is what is scored.
labeled: sugarbeet.yaml
unlabeled: sunflower.yaml
val: sunflower.yaml
