import pytest

from memcart.maps.advice import RunFacts, ScoreLevel, explain_unusable

FROM_SCRATCH = RunFacts(is_pretrained=False, has_background=False, could_use_auto=True)
FOCUSED = RunFacts(is_pretrained=False, has_background=True, could_use_auto=False)
PRETRAINED = RunFacts(is_pretrained=True, has_background=False, could_use_auto=False)


@pytest.mark.parametrize(
    ("level", "setup", "said", "not_said"),
    [
        (ScoreLevel(0.08, 0.06), FROM_SCRATCH, "preset auto", "floor"),
        (ScoreLevel(0.78, 0.01), FROM_SCRATCH, "--background", "did not learn"),
        (ScoreLevel(0.78, 0.01), FOCUSED, "more text to the background", "--background"),
        (ScoreLevel(0.41, 0.40, untuned=0.40), PRETRAINED, "0.40 untrained", "auto"),
        (ScoreLevel(0.82, 0.90, chance=0.82), PRETRAINED, "did not learn", "floor"),
        (ScoreLevel(0.90, 0.48, chance=0.50), PRETRAINED, "floor", "did not learn"),
    ],
)
def test_the_remedy_fits_the_cause(level, setup, said, not_said):
    reason = explain_unusable(level, setup)
    assert said in reason
    assert not_said not in reason


def test_the_published_map_and_a_gentle_fine_tuning_are_usable():
    assert explain_unusable(ScoreLevel(0.55, 0.15), FROM_SCRATCH) is None
    assert explain_unusable(ScoreLevel(0.23, 0.12, untuned=0.11), PRETRAINED) is None
    assert explain_unusable(ScoreLevel(0.99, 0.96, untuned=0.96), PRETRAINED) is None
