# The ensemble of Dankers, Titov and Hupkes (2023): 200 transformer-base models on five corpora of
# a million pairs, which prepare_corpus.py builds. docs/cluster.md says what it costs.

corpus: s3://my-bucket/corpus/{src}-{tgt}.tsv.gz  # EDIT
out: s3://my-bucket/runs/paper  # EDIT
langs: [en-nl, en-de, en-fr, en-es, en-it]
models: 40
preset: paper
log_text: true  # The cluster's own MLflow may have the corpus's text.

gpus_per_model: 1
cpus_per_model: 4
save_every_seconds: 600  # A state is 0.9 GB.
keep_checkpoints: all  # 0.3 GB each.
