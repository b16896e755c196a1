"""The overall progress of an ensemble's training and scoring."""

from collections.abc import Mapping, Sequence

from memcart.ensemble.member import Base, Member
from memcart.execution.scoring import SCORING_PASSES, TRAINING_PASS


def progress(members: Sequence[Member], passes: Mapping[str, float]) -> tuple[float, str]:
    """Return the share of the work that is done, and a text with the counts of models.

    `passes` holds the number of passes over the training data, by language pair.
    """
    efforts = [_effort(member, passes[member.pair.langs]) for member in members]
    done, total = map(sum, zip(*efforts, strict=True))
    trained = sum(bool(member.checkpoint) for member in members)
    counts = f"{trained}/{len(members)} models trained, {sum(m.is_done for m in members)} scored"
    if isinstance(members[0], Base):
        counts = f"{trained}/{len(members)} base models trained"
    failed = sum(bool(member.failure) for member in members)
    return done / total, counts + (f", {failed} failed" if failed else "")


def _effort(member: Member, passes: float) -> tuple[float, float]:
    """Return a model's finished work and its total work, in forward passes over one pair."""
    rows = member.pair.design.corpora[member.pair.langs].rows
    training = TRAINING_PASS * passes * member.training_pairs
    total = training + sum(SCORING_PASSES[measure] * rows for measure in member.measures)
    if member.failure:
        return total, total
    if not member.checkpoint:
        return training * (member.record.share_done if member.record else 0), total
    return total - sum(SCORING_PASSES[s.measure] * len(s.rows) for s in member.unscored), total
