# A proxy from the map of explanation.laptop.yaml places 12,000 other Tatoeba pairs. Two selections,
# with two seeds each.

run:
  corpus: corpus/{src}-{tgt}.tsv.gz
  langs: en-nl,en-de,en-fr,en-es
  out: runs/four-way
  preset: tiny
  models: 6
features:
predict:
  corpus: pool.en-de.tsv
  langs: en-de
  out: runs/pool
select:
  high-tm: {polygon: "0.4,0 0.4,0.4 1,1 1,0", budget: 25000}
  low-gs: {polygon: "0,0 0.1,0.1 1,0.1 1,0", budget: 25000}
ablate:
  corpus: test.en-de.tsv
  seeds: 2
