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
gpu_price: 2.62  # EDIT: a quarter of today's price for an hour of a machine with four GPUs.
max_gpu_hours: 1500  # EDIT: the run stops there, and you can resume it with a higher limit.
save_every_seconds: 600  # A state is 0.9 GB.
keep_checkpoints: all  # 0.3 GB each.
