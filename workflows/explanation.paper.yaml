# As Dankers, Titov and Hupkes (2023). Each language pair takes three models beside its ensemble.

run:
  config: workflows/paper.yaml
features:
  set: &node [gpus_per_model=1, cpus_per_model=4, save_every_seconds=600, log_text=true]
signals:
  set: *node
proxy:
  log_text: true
phrases:
  file: s3://my-bucket/phrases.tsv  # EDIT
  langs: en-nl
  log_text: true
