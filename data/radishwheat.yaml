# Wild radish in wheat, in four growth stages. The classes are read from the file.
path: RadishWheat
train: images
labels: weedcoco.json
source:
  page: https://weed-ai.sydney.edu.au/datasets/8b8f134f-ede4-4792-b1f7-d38fc05d8127
  size: 552 photos
  licence: CC BY 4.0
  files:
    - https://weed-ai.sydney.edu.au/code/download/8b8f134f-ede4-4792-b1f7-d38fc05d8127.zip
