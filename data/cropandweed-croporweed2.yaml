# CropAndWeed, variant CropOrWeed2.
extends: cropandweed-cropsorweed9.yaml
names: [Crop, Weed]
aliases:
  Crop: [1-13, 15, 18, 24, 26, 27, 94]
