# CottonWeedDet12 (Dang, Chen, Lu and Li): 5,648 photos of twelve weeds of cotton fields.
path: CottonWeedDet12
train: weedImages
# The VIA files come first: the YOLO ones have 18 more boxes, some of them wrong.
labels: annotation_VGG_json | annotation_YOLO_txt
split: {group: date}
names: [Waterhemp, MorningGlory, Purslane, SpottedSpurge, Carpetweed, Ragweed, Eclipta, PricklySida, PalmerAmaranth,
        Sicklepod, Goosegrass, CutleafGroundcherry]
source:
  page: https://doi.org/10.5281/zenodo.7535814
  size: 28.6 GB
  licence: probably CC BY-NC 4.0, so treat it as non-commercial
  files:
    - url: https://zenodo.org/api/records/7535814/files/CottonWeedDet12.7z/content
      checksum: md5:f02e4c32d27b042a4f599a3305c99414
