# A proxy from 10,000 pairs of Multi30k places all 29,000. Two selections, with two seeds each.

run:
  corpus: [multi30k/train.en.gz, multi30k/train.de.gz]
  sample: 10000
  out: runs/multi30k
  preset: tiny
  models: 4
features:
  back_translation: none
predict:
  corpus: [multi30k/train.en.gz, multi30k/train.de.gz]
  langs: en-de
  out: runs/multi30k-pool
select:
  high-tm: {polygon: "0.6,0 1,1 1,0", budget: 80000}
  low-gs: {polygon: "0,0 0.4,0.4 1,0.4 1,0", budget: 80000}
ablate:
  corpus: [multi30k/test_2016_flickr.en.gz, multi30k/test_2016_flickr.de.gz]
  seeds: 2
