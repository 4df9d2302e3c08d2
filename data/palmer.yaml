# Palmer amaranth in eight growth stages (PAGS8, Coleman et al.).
# Weed-AI has 614 of its 1,228 photos. The layout of github.com/geezacoleman/Palmer-detection is read too.
path: Palmer
train: data/images | images
labels: data/xml | weedcoco.json
names: [PA-1, PA-2, PA-3, PA-4, PA-5, SPA-1, SPA-2, SPA-3]
aliases:
  PA-1: 'weed: amaranthus palmeri (BBCH10-12)'
  PA-2: 'weed: amaranthus palmeri (BBCH13-16)'
  PA-3: 'weed: amaranthus palmeri (BBCH17-19)'
  PA-4: 'weed: amaranthus palmeri (BBCH51-59)'
  PA-5: 'weed: amaranthus palmeri (BBCH60-69)'
  SPA-1: 'weed: amaranthus palmeri (BBCH13-29 - bushy)'
  SPA-2: 'weed: amaranthus palmeri (BBCH51-59 - bushy)'
  SPA-3: 'weed: amaranthus palmeri (BBCH60-69 - bushy)'
source:
  page: https://weed-ai.sydney.edu.au/datasets/5c78d067-8750-4803-9cbe-57df8fae55e4
  size: 614 photos of 7 megapixels
  licence: CC BY 4.0
  files:
    - https://weed-ai.sydney.edu.au/code/download/5c78d067-8750-4803-9cbe-57df8fae55e4.zip
