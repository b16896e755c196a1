# One teacher, and two each of baselines, students and adaptive students.

run:
  corpus: [multi30k/train.en.gz, multi30k/train.de.gz]
  sample: 10000
  out: runs/multi30k
  preset: tiny
  models: 4
distil:
  corpus: [multi30k/test_2016_flickr.en.gz, multi30k/test_2016_flickr.de.gz]
  teacher: training.epochs=24
  seeds: 2
