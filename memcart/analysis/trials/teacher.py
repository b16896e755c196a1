"""The teacher's recipe in a distillation, and the corpora that it writes for its students."""

from dataclasses import asdict, dataclass, replace
from math import ceil
from typing import Any, Self

import polars as pl
import pyarrow as pa

from memcart.analysis.context import AnalysisContext, TrainedModel, TrainingSpec
from memcart.analysis.loaded_map import LoadedMap
from memcart.config import Overrides, flatten, from_mapping, require_known
from memcart.errors import require
from memcart.modelling.dataset import Dataset, spread
from memcart.modelling.inference import Measurement, Translation
from memcart.models.registry import BACKENDS
from memcart.results.load import load_dataset, load_recipe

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
    def of(cls, map_: LoadedMap, overrides: Overrides, is_adaptive: bool) -> Self:
        """Build the teacher from the run's recipe and the user's changes to it."""
        design = map_.folder.design
        recipe = flatten(design.recipes[map_.folder.langs])
        for key, (_, origin) in overrides.items():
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
            not is_adaptive or bool(_is_long(map_.usable).any()),
            f"No source has over {_SHORT_WORDS} words, to adapt the teacher on. Add --no-adaptive.",
        )
        larger = ({} if has_flags else _scale(recipe, _LARGER)) | overrides
        require(
            bool(larger),
            "memcart cannot enlarge a recipe with your own flags or trainer. Give --teacher.",
        )
        dataset = load_dataset(map_.folder, map_.identity, larger)
        adapting = None
        if is_adaptive:
            gentler = _scale(flatten(asdict(load_recipe(map_.folder, larger))), _GENTLER)
            adapting = load_dataset(map_.folder, map_.identity, larger | gentler)
        return cls({key: setting.value for key, setting in larger.items()}, dataset, adapting)

    @property
    def spec(self) -> TrainingSpec:
        """The specification for training the teacher on the whole corpus."""
        return TrainingSpec(self.dataset, self.dataset.usable)

    def make_student_datasets(
        self, trained: TrainedModel, context: AnalysisContext
    ) -> dict[str, Dataset]:
        """Return a dataset for each kind of student, with the teacher's outputs as its targets.

        For the adaptive student, the teacher is first fine-tuned on the pairs it translates best.
        """
        outputs = self._translate(trained, context)
        datasets = {"student": _with_targets(outputs, trained, context.map_)}
        if self.adapting:
            best = context.store_rows(select_best_translated(outputs, context.map_.usable))
            spec = TrainingSpec(self.adapting, best, start_from=trained.model.checkpoint)
            adapted = context.train_one("the adapted teacher", spec)
            outputs = self._translate(adapted, context)
            datasets["adaptive student"] = _with_targets(outputs, adapted, context.map_)
        return datasets

    def _translate(self, trained: TrainedModel, context: AnalysisContext) -> pl.DataFrame:
        measurement = Measurement(
            self.dataset, trained.model.checkpoint, Translation(with_chrf=True)
        )
        return context.measure("Translating the corpus", {"teacher": measurement})["teacher"]


def select_best_translated(outputs: pl.DataFrame, pairs: pl.DataFrame) -> pl.Series:
    """Return the lines of the best translated pairs, leaving out short sources.

    Pairs are ordered by the lower of their two ranks, in `chrf` and in `confidence`.
    """
    long = outputs.filter(_is_long(pairs))
    merit = pl.min_horizontal(pl.col("chrf", "confidence").rank())
    count = min(ceil(_BEST_SHARE * len(long)), _MOST_BEST)
    return long.sort(merit, descending=True, maintain_order=True)["line"].head(count)


def _is_long(pairs: pl.DataFrame) -> pl.Series:
    return pairs["source"].str.count_matches(r"\S+") > _SHORT_WORDS


def _with_targets(outputs: pl.DataFrame, teacher: TrainedModel, map_: LoadedMap) -> Dataset:
    file = map_.folder.extra / f"tokens-by-{teacher.model.checkpoint.name}.arrow"
    if not file.holds_table():
        tokens = map_.dataset.read_tokens()
        ids = outputs["ids"].to_arrow().cast(tokens["target"].type)
        targets = spread(ids, tokens["target"].is_valid())
        file.write_table(
            pa.table({"line": tokens["line"], "source": tokens["source"], "target": targets})
        )
    return replace(map_.dataset, tokens=file)


def _scale(recipe: dict[str, Any], factors: dict[str, Any]) -> Overrides:
    """Multiply settings by `factors`. Integers are rounded up, and unset settings are skipped."""
    values = {key: recipe[key] * factor for key, factor in factors.items() if recipe.get(key)}
    whole = {k: ceil(round(v, 6)) for k, v in values.items() if isinstance(recipe[k], int)}
    return from_mapping(values | whole, "the teacher")
