"""Rank examples by how non-compositional they are.

A bottleneck limits the information that each node of a Tree-LSTM passes to its parent, which forces
the model to compute each phrase's meaning locally. The examples whose representations differ most
from those of a base model without a bottleneck are the least compositional. The rankings are
compared with a memorisation map. The method is that of Dankers and Titov (2022). With --ratings,
the study tests a sentiment system on NonCompSST (Dankers and Lucas, 2023) instead.

Examples:
  memcart study bottleneck --out studies/arithmetic
  memcart study bottleneck train.txt --validation dev.txt --sample 2000 --out studies/sentiment
  memcart study bottleneck --ratings ratings.tsv --stimuli stimuli.tsv --model DIR --out studies/nc
"""

from memcart.errors import require
from memcart.progress import Display
from memcart.studies.bottleneck.corpus import TreeCorpus, read_corpus
from memcart.studies.bottleneck.noncompsst import NonCompSst
from memcart.studies.bottleneck.options import Options
from memcart.studies.bottleneck.ranking import build_map, build_task, rank
from memcart.studies.bottleneck.results import build_results
from memcart.studies.context import StudyContext
from memcart.studies.pipeline import StudyResults

__all__ = ["Options", "read", "run"]


def read(options: Options, display: Display) -> TreeCorpus | NonCompSst:
    """Read and check the NonCompSST benchmark if its files are given, or else the corpus."""
    if options.ratings is not None or options.stimuli is not None:
        return NonCompSst.read(options)
    require(
        not options.model and options.outputs is None,
        "--model and --outputs apply only with --ratings. For word vectors, use --embeddings.",
    )
    return read_corpus(options, display)


def run(inputs: TreeCorpus | NonCompSst, options: Options, study: StudyContext) -> StudyResults:
    """Evaluate a system on NonCompSST, or rank the corpus and compare the rankings with a map."""
    if isinstance(inputs, NonCompSst):
        return inputs.run(study)
    task = build_task(inputs, options, study)
    rankings = rank(inputs, task, options, study)
    mapped = build_map(inputs, task, options, study) if options.map_models else None
    return build_results(inputs, rankings, mapped)
