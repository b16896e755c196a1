"""The options of the bottleneck study."""

from math import inf, nan
from typing import Literal

from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.formatting import printable
from memcart.studies.bottleneck.network import Bottleneck
from memcart.studies.options import Data, Place, Rate, Seeds, Several, StudyOptions

Metric = Literal["pp", "tt"]


class Options(StudyOptions, frozen=True):
    data: Data = None
    """File of sentiment trees, or table of arithmetic expressions.  [default: generated arithmetic]
    """
    validation: Data = None
    """File of held-out examples to rank.  [default: rank all of FILE, in four folds]"""
    sample: Count | None = None
    """Number of examples to use from FILE, drawn at random."""
    max_length: Count | None = None
    """Maximum number of words or numbers in an example.  [default: 5 for generated expressions]"""
    embeddings: Place = Field("distilbert/distilbert-base-uncased", title="NAME")
    """Source of the word vectors for sentiment: a model on the hub or in a folder, or a text file
    in GloVe's format.
    """
    width: Count = 64
    """Size of the base model's hidden states."""
    bottlenecks: Several[str] = Field((), title="KIND=N,...")
    """Bottlenecks to compare: any number of size=N, dropout=P and dvib=BETA.  [default: one of
    each, chosen to suit the task]
    """
    metrics: Several[Metric] = Field(("pp", "tt"), title="NAME,...", min_length=1)
    """Ranking metrics to compute: pp compares separately trained models with CCA, and tt trains the
    bottleneck model with the base model as its teacher.
    """
    seeds: Seeds = 1
    """Number of seeds with which each model is trained. Scores are averaged over the seeds."""
    map_models: int = Field(4, ge=0, le=1000, multiple_of=2)
    """Number of models to train on random halves of the data, for the memorisation map that the
    rankings are compared with. Must be even; 0 skips the map.
    """
    epochs: Count | None = None
    """Number of epochs for which each model trains.  [default: 30 for arithmetic, 5 for sentiment]
    """
    batch_size: Count = 64
    """Number of trees in each training batch."""
    learning_rate: Rate = Field(1e-2, title="RATE")
    """Peak learning rate of the AdamW optimiser."""
    ratings: Data = None
    """Table of NonCompSST's human ratings. With it, the study tests a sentiment system instead of
    ranking examples.
    """
    stimuli: Data = None
    """Table of NonCompSST's phrases and their control phrases, for use with --ratings."""
    model: Several[Place] = Field((), title="NAME,...")
    """Sentiment classifier to test with --ratings, on the hub or in a folder. Name several runs of
    one classifier to average them.
    """
    outputs: Data = None
    """Predictions of any other system to test with --ratings: a table with the columns `source` and
    `output`, where the output is a sentiment from 0 to 6.
    """

    def parse_bottlenecks(self, is_sentiment: bool) -> dict[str, Bottleneck]:
        """Return the bottlenecks by name: those in --bottlenecks, or the task's defaults."""
        defaults = ("dropout=0.65", "dvib=0.0025") if is_sentiment else ("dropout=0.5", "dvib=0.25")
        names = self.bottlenecks or (f"size={max(1, self.width // 12)}", *defaults)
        return {name.strip(): self._parse_bottleneck(name.strip()) for name in names}

    def _parse_bottleneck(self, name: str) -> Bottleneck:
        """Parse and check one bottleneck, written as `KIND=VALUE`."""
        kind, _, text = name.partition("=")
        try:
            value = float(text)
        except ValueError:
            value = nan
        is_valid = {
            "size": value.is_integer() and 0 < value < self.width,
            "dropout": 0 < value < 1,
            "dvib": 0 < value < inf,
        }
        require(
            is_valid.get(kind, False),
            f"--bottlenecks: expected size=N below the --width of {self.width}, dropout=P between "
            f"0 and 1, or dvib=BETA above 0, not {printable(name, 40)!r}.",
        )
        if kind == "size":
            return Bottleneck(int(value))
        return Bottleneck(self.width, **{"beta" if kind == "dvib" else kind: value})
