# The design of Dankers and Raunak (2025): a teacher of width 1,024, and students of 512.
# They trained on WMT20; this takes the corpus of the map.

run:
  config: workflows/paper.yaml
distil:
  corpus: [s3://my-bucket/flores/devtest.en, s3://my-bucket/flores/devtest.de]  # EDIT
  langs: en-de
  seeds: 3
  set: [gpus_per_model=1, cpus_per_model=4, save_every_seconds=600, log_text=true]
