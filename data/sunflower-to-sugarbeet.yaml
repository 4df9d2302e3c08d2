# Domain adaptation: labelled photos from sunflower, and unlabelled and validation photos from sugarbeet.
labeled: sunflower.yaml
unlabeled: sugarbeet.yaml
val: sugarbeet.yaml
