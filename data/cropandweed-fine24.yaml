# CropAndWeed, variant Fine24.
extends: cropandweed.yaml
