"""The sentiment system tested on NonCompSST: classifiers, or a table of any system's outputs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from memcart.errors import require
from memcart.formatting import join_some, printable
from memcart.models.pretrained.batching import Ids, map_in_batches, pad_batch
from memcart.models.pretrained.frame import build_plain_frame
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.tokeniser import bare_ids
from memcart.studies.bottleneck.options import Options
from memcart.studies.context import Arrays, JobContext, JobSpec, StudyContext
from memcart.studies.systems import Recorded
from memcart.studies.tables import Table

SentimentSystem = Callable[[StudyContext], dict[str, float]]
"""A function that returns the sentiment of each text, from 0 to `MAX_SENTIMENT`."""

MAX_SENTIMENT = 6

_SCALE = "very negative", "negative", "neutral", "positive", "very positive"


def load_sentiment_system(texts: list[str], options: Options) -> SentimentSystem:
    """Check the system in --model or --outputs, and return a function that rates `texts`."""
    require(
        bool(options.model) != (options.outputs is not None),
        "--ratings needs a system to test: either --model or --outputs.",
    )
    if options.model:
        return partial(
            _run_classifiers,
            texts,
            {name: _build_classifier_job(name, texts) for name in options.model},
        )
    table = Table.read(options.outputs, options)
    for row, value in enumerate(table.columns(source=str, output=float)["output"]):
        require(
            0 <= value <= MAX_SENTIMENT,
            f"{table.where(row)}: output must be from 0 to {MAX_SENTIMENT}.",
        )
    system = Recorded.read(options.outputs, options)
    return lambda study: {
        text: float(output) for text, output in system.answers(texts, study).items()
    }


def _run_classifiers(
    texts: list[str], jobs: dict[str, JobSpec], study: StudyContext
) -> dict[str, float]:
    """Run the classifiers' jobs, and return each text's mean sentiment over the classifiers."""
    runs = [result["sentiments"] for result in study.run("Classifying", jobs).values()]
    return dict(zip(texts, np.mean(runs, 0).tolist(), strict=True))


def _build_classifier_job(name: str, texts: list[str]) -> JobSpec:
    """Check the named classifier, tokenise the texts, and return the job that classifies them."""
    base = ModelSource.find(name)
    require(base.kind == "encoder", f"--model must be an encoder, but {name} is not.")
    labels, tokenizer = base.classifier().config.id2label, base.tokenizer()
    frame = build_plain_frame(base, tokenizer)
    ids = [[*frame.before, *text_ids, *frame.after] for text_ids in bare_ids(tokenizer, texts)]
    for text, input_ids in zip(texts, ids, strict=True):
        require(
            len(input_ids) <= frame.positions,
            f"{printable(text, 40)!r} has {len(input_ids):,} tokens, but {name} accepts at most "
            f"{frame.positions:,}.",
        )
    return JobSpec(0, classify, base, ids, order_classes([labels[n] for n in sorted(labels)], name))


def order_classes(labels: Sequence[str], model: str) -> list[int]:
    """Return the class indices in order from most negative to most positive.

    The order follows the numbers in the labels if all have one, and otherwise their names.
    """
    names = [raw.lower().replace("_", " ") for raw in labels]
    numbers = ["".join(filter(str.isdecimal, name)) for name in names]
    require(
        len(names) > 1 and (set(names) <= set(_SCALE) or all(numbers)),
        f"{model} has the classes {join_some([printable(raw, 30) for raw in labels], most=7)}. "
        "They must be numbered from negative to positive, or have names such as negative, neutral "
        "and positive. Give the model's predictions as --outputs instead.",
    )
    ranks = [*map(int, numbers)] if all(numbers) else [*map(_SCALE.index, names)]
    return sorted(range(len(names)), key=ranks.__getitem__)


def classify(context: JobContext, base: ModelSource, ids: Ids, classes: list[int]) -> Arrays:
    """Predict the sentiment of each tokenised text, on a scale from 0 to `MAX_SENTIMENT`.

    The most likely class is placed on that scale. That would be too coarse with two classes, so in
    that case the probability of the positive class is scaled instead.
    """
    model = base.classifier().to(context.device).eval()

    def work(rows: Any) -> Any:
        batch, mask = pad_batch([ids[row] for row in rows], context.device)
        return model(batch, attention_mask=mask).logits[:, classes].cpu()

    logits = torch.stack(map_in_batches([*map(len, ids)], work, context.device))
    positivity = (
        logits.softmax(1)[:, 1] if len(classes) == 2 else logits.argmax(1) / (len(classes) - 1)
    )
    return {"sentiments": MAX_SENTIMENT * positivity}
