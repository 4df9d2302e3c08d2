# Domain adaptation: labelled photos from sugarbeet, and unlabelled and validation photos from sunflower.
labeled: sugarbeet.yaml
unlabeled: sunflower.yaml
val: sunflower.yaml
