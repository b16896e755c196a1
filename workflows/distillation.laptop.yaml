# One teacher, and two each of baselines, students and adaptive students, on the map of
# explanation.laptop.yaml. The test set is 1,000 Tatoeba pairs with other sources.

run:
  corpus: corpus/{src}-{tgt}.tsv.gz
  langs: en-nl,en-de,en-fr,en-es
  out: runs/four-way
  preset: tiny
  models: 6
distil:
  corpus: test.en-de.tsv
  langs: en-de
  seeds: 2
