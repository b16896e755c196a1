"""Other scripts, extra columns and samples, through a whole run."""

import random

import polars as pl
import pytest

import memcart
from memcart.errors import InputError
from tests.generated import cipher_pairs
from tests.helpers import written

QUICK = {"preset": "smoke", "models": 2, "progress": False}
LETTERS = {
    "zh": (0x4E00, 500, "", "zh"),
    "ja": (0x3041, 80, "", "char"),
    "th": (0x0E01, 46, "", "char"),
    "ar": (0x0628, 18, " ", "13a"),
}


def in_script(language):
    """One letter, in the first pair, occurs nowhere else."""
    first, count, space, _ = LETTERS[language]
    rng, letters = random.Random(0), [chr(first + n) for n in range(count)]
    words = (["".join(rng.choices(letters, k=3)) for _ in range(4)] for _ in range(200))
    targets = [space.join(some) for some in words]
    targets[0] += "ŋ"
    return [(pair.source, target) for pair, target in zip(cipher_pairs(200), targets, strict=True)]


def test_scripts_without_spaces_or_with_more_letters_than_pieces(tmp_path):
    corpora = {f"en-{language}": in_script(language) for language in LETTERS}
    settings = {"vocabulary.size": 200, "training.max_updates": 10}
    options = {"langs": [*corpora], "bleu": True, "tokens": True, "settings": settings}
    summaries = memcart.run([*corpora.values()], out=tmp_path, **options, **QUICK)
    assert "raised to" in summaries["en-zh"]["notes"][0]
    for langs, pairs in corpora.items():
        assert f"tok:{LETTERS[langs[3:]][3]}|" in summaries[langs]["bleu"]["signature"]
        table = memcart.load_map(tmp_path, langs)
        assert table.select("source", "target").rows() == pairs
        assert table["cm"].is_finite().all(ignore_nulls=False)
        assert "ŋ" in memcart.load_tokens(tmp_path, langs).filter(line=1)["text"].to_list()


def test_a_sample_keeps_lines_and_columns_which_may_change_later(tmp_path):
    rows = [{"en": pair.source, "de": pair.target} for pair in cipher_pairs(300)]
    frame = pl.DataFrame(rows).with_columns(
        id=pl.int_range(1, 301), document=pl.int_range(300) // 5, cm=pl.lit("mine")
    )
    settings = {"training.max_updates": 10, "group_by": "document", "shard_size": 50}
    options = {"out": tmp_path, "sample": 120, "settings": settings, **QUICK}
    summary = memcart.run(frame, **options)["en-de"]

    table = memcart.load_map(tmp_path)
    assert (len(table), table.columns[-3:]) == (120, ["id", "document", "input_cm"])
    assert table["line"].equals(table["id"])
    for top in summary["most_memorised"]:
        assert top["source"] == rows[top["line"] - 1]["en"]
    scores = memcart.load_scores(tmp_path).join(table, on="line")
    assert scores.n_unique(["model", "document", "in_train"]) == 2 * table["document"].n_unique()

    models = written(tmp_path, "en-de/models/**/*")
    memcart.run(frame.with_columns(domain=pl.lit("news")), **options)
    assert set(memcart.load_map(tmp_path)["domain"]) == {"news"}
    assert written(tmp_path, "en-de/models/**/*") == models
    with pytest.raises(InputError, match="other text"):
        memcart.run(frame, **options | {"sample": 121})
