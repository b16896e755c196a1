# As Dankers, Titov and Hupkes (2023): two corpora from a pool of 30 million pairs, each as large as
# a million random ones.

run:
  config: workflows/paper.yaml
features:
  set: &node [gpus_per_model=1, cpus_per_model=4, save_every_seconds=600, log_text=true]
predict:
  corpus: s3://my-bucket/pool/en-nl.tsv.gz  # EDIT
  langs: en-nl
  out: s3://my-bucket/runs/pool  # EDIT
  set: *node
select:
  high-tm: {polygon: "0.6,0 1,1 1,0", budget: &subwords 15000000}  # EDIT
  low-gs: {polygon: "0,0 0.4,0.4 1,0.4 1,0", budget: *subwords}
ablate:
  corpus: [s3://my-bucket/flores/devtest.en, s3://my-bucket/flores/devtest.nl]  # EDIT
  seeds: 3
  set: *node
