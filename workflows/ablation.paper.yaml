# As Dankers, Titov and Hupkes (2023): 55 regions and a control, so 168 models beside the map's.

run:
  config: workflows/paper.yaml
ablate:
  corpus: [s3://my-bucket/flores/dev.en, s3://my-bucket/flores/dev.nl]  # EDIT
  langs: en-nl
  grid: 10
  remove: 5%  # The study removes 750,000 source subwords.
  seeds: 3
  set: [gpus_per_model=1, cpus_per_model=4, save_every_seconds=600, log_text=true]
