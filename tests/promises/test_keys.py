"""Analyses find their stored models by a description of the recipe, which must never change."""

from dataclasses import dataclass, field

import pytest

from memcart.analysis.audit.metrics import AuditMetric
from memcart.hashing import describe, digest
from memcart.modelling.inference import Likelihood, Translation
from memcart.models.registry import find_backend


@pytest.mark.parametrize(
    ("backend", "key"), [("native", "9a167e0c4d8436aa"), ("fairseq", "c20c13f3b811e9a5")]
)
def test_the_description_of_a_backend_is_that_of_format_1(backend, key):
    """If this fails because a recipe has a new field, give that field `repr=False`."""
    kind = find_backend(backend)
    assert digest(describe(kind.build(kind.preset_recipe("fairseq-baseline", 0)))) == key


def test_the_key_of_a_metric_is_that_of_format_1():
    assert [metric.key for metric in (Likelihood(), Translation(), AuditMetric())] == [
        "Likelihood()",
        "Translation(beam=1, with_chrf=False)",
        "Conduct()",
    ]


def test_an_added_field_counts_only_where_it_is_changed():
    @dataclass
    class Recipe:
        width: int = 8
        added: bool = field(default=False, repr=False)

    assert describe(Recipe()).endswith("Recipe(width=8)")
    assert describe(Recipe(added=True)) != describe(Recipe())
