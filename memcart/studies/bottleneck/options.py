"""The study's options."""

from math import inf, nan
from typing import Literal

from pydantic import Field

from memcart.corpus.settings import Count
from memcart.errors import require
from memcart.studies.bottleneck.network import Channel
from memcart.studies.options import Data, Place, Rate, Seeds, Several, StudyOptions
from memcart.wording import printable

Metric = Literal["pp", "tt"]


class Options(StudyOptions):
    data: Data = None
    """Sentiment trees, or a table of expressions.  [default: generated arithmetic]"""
    validation: Data = None
    """Further examples, to rank.  [default: all of FILE, in four folds]"""
    sample: Count | None = None
    """Use this many of FILE, drawn at random."""
    max_length: Count | None = None
    """The most words or numbers in an example.  [default: 5 for generated ones]"""
    embeddings: Place = Field("distilbert/distilbert-base-uncased", title="NAME")
    """For sentiment: a model on the hub or in a folder, or a text file such as GloVe's."""
    width: Count = 64
    """Of the base model's states."""
    bottlenecks: Several[str] = Field((), title="KIND=N,...")
    """Any number of size=N, dropout=P and dvib=BETA.  [default: one of each, to suit the task]"""
    metrics: Several[Metric] = Field(("pp", "tt"), title="NAME,...", min_length=1)
    """By post-processing with CCA, and by training under a teacher."""
    seeds: Seeds = 1
    """How often each model is trained. A score is the mean."""
    map_models: int = Field(4, ge=0, le=1000, multiple_of=2)
    """On random halves, for the map that the rankings are compared with. With 0, there is none."""
    epochs: Count | None = None
    """Of each training.  [default: 30 for arithmetic, 5 for sentiment]"""
    batch_size: Count = 64
    """Trees for each update."""
    learning_rate: Rate = Field(1e-2, title="RATE")
    """AdamW's peak rate."""
    ratings: Data = None
    """NonCompSST's ratings, to test a sentiment system instead of ranking."""
    stimuli: Data = None
    """Its phrases with their controls."""
    model: Several[Place] = Field((), title="NAME,...")
    """For --ratings: a sentiment classifier on the hub or in a folder, or several runs of one."""
    outputs: Data = None
    """For --ratings: any other system, by a table of `source` and `output`, from 0 to 6."""

    def channels(self, is_sentiment: bool) -> dict[str, Channel]:
        """The bottlenecks, by name."""
        usual = ("dropout=0.65", "dvib=0.0025") if is_sentiment else ("dropout=0.5", "dvib=0.25")
        names = self.bottlenecks or (f"size={max(1, self.width // 12)}", *usual)
        return {name.strip(): self._channel(name.strip()) for name in names}

    def _channel(self, name: str) -> Channel:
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
            return Channel(int(value))
        return Channel(self.width, **{"beta" if kind == "dvib" else kind: value})
