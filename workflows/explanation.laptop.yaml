# Four corpora with the same sources, which prepare_corpus.py builds from Tatoeba.

run:
  corpus: corpus/{src}-{tgt}.tsv.gz
  langs: en-nl,en-de,en-fr,en-es
  out: runs/four-way
  preset: tiny
  models: 6
features:
signals:
proxy:
phrases:  # To compare idioms with other pairs, give their `file` and one of the `langs`.
