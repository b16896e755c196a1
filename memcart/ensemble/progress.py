"""How far an ensemble has come."""

from collections.abc import Mapping, Sequence

from memcart.ensemble.member import Member
from memcart.execution.dataset import Dataset

_COST_PER_PAIR = {"training": 3.0, "likelihood": 2.1, "tokens": 1.4, "bleu": 3.0}
"""Roughly, in forward passes. Only the estimate of the time left rests on these."""


def progress(members: Sequence[Member], datasets: Mapping[str, Dataset]) -> tuple[float, str]:
    """The share of the work that is done, and the counts in words."""
    efforts = [_effort(member, datasets[member.pair.langs]) for member in members]
    done, total = map(sum, zip(*efforts, strict=True))
    trained = sum(bool(member.checkpoint) for member in members)
    counts = f"{trained}/{len(members)} models trained, {sum(m.is_done for m in members)} scored"
    failed = sum(bool(member.failure) for member in members)
    return done / total, counts + (f", {failed} failed" if failed else "")


def _effort(member: Member, dataset: Dataset) -> tuple[float, float]:
    """The work done and the work in all, in units of `_COST_PER_PAIR`."""
    rows = member.pair.design.corpora[member.pair.langs].rows
    passes = dataset.backend.passes(dataset.rough_tokens // 2)
    training = _COST_PER_PAIR["training"] * passes * rows / 2
    total = training + sum(_COST_PER_PAIR[measure] * rows for measure in member.measures)
    if member.failure:
        return total, total
    if not member.checkpoint:
        return training * (member.record.share_done if member.record else 0), total
    return total - sum(_COST_PER_PAIR[s.measure] * len(s.rows) for s in member.unscored), total
