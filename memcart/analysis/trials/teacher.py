"""The teacher's recipe in a distillation, and the corpora that it writes for its students."""

from dataclasses import asdict, dataclass, replace
from math import ceil
from typing import Any, Self

import polars as pl
import pyarrow as pa

from memcart.analysis.subject import Subject
from memcart.analysis.workshop import Made, Order, Workshop
from memcart.ensemble.given import Given, flatten, from_mapping, require_known
from memcart.ensemble.results import dataset_of, recipe_of
from memcart.errors import require
from memcart.execution.dataset import Dataset, spread
from memcart.execution.reading import Reading, Translation
from memcart.models.registry import BACKENDS

_LARGER = {
    **dict.fromkeys(["model.width", "model.feed_forward", "model.heads"], 2),
    **dict.fromkeys(["training.epochs", "training.max_updates"], 3),
}
_GENTLER = dict.fromkeys(
    [
        f"training.{name}"
        for name in (
            *("learning_rate", "muon_learning_rate", "initial_learning_rate"),
            *("epochs", "max_updates", "warmup_updates"),
        )
    ],
    0.1,
)
_SHORT_WORDS, _BEST_SHARE, _MOST_BEST = 5, 0.2, 200_000


@dataclass(frozen=True)
class Teacher:
    """The setup of a teacher, which by default is a larger version of the run's recipe."""

    changes: dict[str, Any]
    """The teacher's changes to the run's recipe."""
    dataset: Dataset
    adapting: Dataset | None
    """The dataset with the recipe for fine-tuning the teacher, if distillation is adaptive."""

    @classmethod
    def of(cls, subject: Subject, given: Given, is_adaptive: bool) -> Self:
        """Build the teacher from the run's recipe and `given`. Students keep the run's recipe."""
        design = subject.folder.design
        recipe = flatten(design.recipes[subject.folder.langs])
        for key, (_, origin) in given.items():
            known = [name for name in recipe if not name.startswith("vocabulary.")]
            require_known("setting for a teacher", key, known, origin)
        require(
            design.backend in BACKENDS or not is_adaptive,
            f"{design.backend} has no recipe for fine-tuning. Add --no-adaptive.",
        )
        has_flags = bool(recipe.get("fairseq.flags"))
        require(
            not (has_flags and is_adaptive),
            "The run's fairseq.flags would override a recipe for fine-tuning. Add --no-adaptive.",
        )
        require(
            not is_adaptive or bool(_is_long(subject.usable).any()),
            f"No source has over {_SHORT_WORDS} words, to adapt the teacher on. Add --no-adaptive.",
        )
        larger = ({} if has_flags else _scaled(recipe, _LARGER)) | given
        require(
            bool(larger),
            "memcart cannot enlarge this run's own flags or trainer. Say how, with --teacher.",
        )
        dataset = dataset_of(subject.folder, subject.identity, larger)
        adapting = None
        if is_adaptive:
            gentler = _scaled(flatten(asdict(recipe_of(subject.folder, larger))), _GENTLER)
            adapting = dataset_of(subject.folder, subject.identity, larger | gentler)
        return cls({key: setting.value for key, setting in larger.items()}, dataset, adapting)

    @property
    def order(self) -> Order:
        """The specification for training the teacher on the whole corpus."""
        return Order(self.dataset, self.dataset.usable)

    def lessons(self, trained: Made, workshop: Workshop) -> dict[str, Dataset]:
        """Return a dataset for each kind of student, with the teacher's outputs as its targets.

        For the adaptive student, the teacher is first fine-tuned on the pairs it translates best.
        """
        outputs = self._translated(trained, workshop)
        lessons = {"student": _with_targets(outputs, trained, workshop.subject)}
        if self.adapting:
            best = workshop.rows(best_translated(outputs, workshop.subject.usable))
            order = Order(self.adapting, best, start_from=trained.model.checkpoint)
            adapted = workshop.train_one("the adapted teacher", order)
            outputs = self._translated(adapted, workshop)
            lessons["adaptive student"] = _with_targets(outputs, adapted, workshop.subject)
        return lessons

    def _translated(self, trained: Made, workshop: Workshop) -> pl.DataFrame:
        reading = Reading(self.dataset, trained.model.checkpoint, Translation(with_chrf=True))
        return workshop.read("Translating the corpus", {"teacher": reading})["teacher"]


def best_translated(outputs: pl.DataFrame, pairs: pl.DataFrame) -> pl.Series:
    """Return the lines of the best translated pairs, leaving out short sources.

    Pairs are ordered by the lower of their two ranks, in `chrf` and in `confidence`.
    """
    long = outputs.filter(_is_long(pairs))
    merit = pl.min_horizontal(pl.col("chrf", "confidence").rank())
    count = min(ceil(_BEST_SHARE * len(long)), _MOST_BEST)
    return long.sort(merit, descending=True, maintain_order=True)["line"].head(count)


def _is_long(pairs: pl.DataFrame) -> pl.Series:
    return pairs["source"].str.count_matches(r"\S+") > _SHORT_WORDS


def _with_targets(outputs: pl.DataFrame, teacher: Made, subject: Subject) -> Dataset:
    file = subject.folder.extra / f"tokens-by-{teacher.model.checkpoint.name}.arrow"
    if not file.holds_table():
        tokens = subject.dataset.read_tokens()
        ids = outputs["ids"].to_arrow().cast(tokens["target"].type)
        targets = spread(ids, tokens["target"].is_valid())
        file.write_table(
            pa.table({"line": tokens["line"], "source": tokens["source"], "target": targets})
        )
    return replace(subject.dataset, tokens=file)


def _scaled(recipe: dict[str, Any], factors: dict[str, Any]) -> Given:
    """Multiply settings by `factors`. Integers are rounded up, and unset settings are skipped."""
    values = {key: recipe[key] * factor for key, factor in factors.items() if recipe.get(key)}
    whole = {k: ceil(round(v, 6)) for k, v in values.items() if isinstance(recipe[k], int)}
    return from_mapping(values | whole, "the teacher")
