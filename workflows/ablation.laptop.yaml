# Four regions and a random control, with two seeds each: 10 models beside the map's.

run:
  corpus: [multi30k/train.en.gz, multi30k/train.de.gz]
  sample: 10000
  out: runs/multi30k
  preset: tiny
  models: 4
ablate:
  corpus: [multi30k/test_2016_flickr.en.gz, multi30k/test_2016_flickr.de.gz]
  regions: 0,0 0.2,0.1 0.6,0.1 0.9,0.8
  remove: 15%
  seeds: 2
