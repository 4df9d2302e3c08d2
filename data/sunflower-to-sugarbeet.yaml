# Domain adaptation: labels from sunflower, and only photos from sugarbeet, which is what is scored.
labeled: sunflower.yaml
unlabeled: sugarbeet.yaml
val: sugarbeet.yaml
