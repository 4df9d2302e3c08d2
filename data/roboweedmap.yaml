# RoboWeedMap: grass and broadleaf seedlings, about 53 a photo. The classes are read from the file.
path: RoboWeedMap
train: images
labels: weedcoco.json
source:
  page: https://weed-ai.sydney.edu.au/datasets/aa0cb351-9b5a-400f-bb2e-ed02b2da3699
  size: 1,147 photos
  licence: unclear, so ask the publisher
  files:
    - https://weed-ai.sydney.edu.au/code/download/aa0cb351-9b5a-400f-bb2e-ed02b2da3699.zip
