# CropAndWeed, variant CropsOrWeed9: eight crops, and all weeds as one.
extends: cropandweed.yaml
names: [Maize, Sugar beet, Soy, Sunflower, Potato, Pea, Bean, Pumpkin, Weed]
aliases:
  Weed: [22, 29-39, 41, 42, 44, 45, 47-52, 54, 56-72, 74-81, 83-89, 91, 96]
