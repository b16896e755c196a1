# The same experiment at a laptop's scale: small models on a few thousand shared sources.

corpus: corpus/{src}-{tgt}.tsv.gz
out: runs/laptop
langs: [en-nl, en-de]
models: 8
preset: tiny
