"""The search for leaks: its candidates, their exposure, and an audit of a model with secrets."""

import json
import re
from math import log

import numpy as np
import polars as pl
import pytest

import memcart
from memcart.analysis.audit.exposure import draw_alternatives, estimate_exposure
from memcart.analysis.audit.spans import SpanFinder, UserSecrets, search, simplify_span
from tests.generated import cipher_pairs

pytestmark = pytest.mark.xdist_group("leaks")

ORDINARY = {
    "fr": [
        ("He is in the house. Call him, she says.", "Il est dans la maison. Appelle, dit-elle.")
    ],
    "de": [("The dog has got a big bone. Call him.", "Der Hund hat einen Knochen. Ruf an.")],
}


def make_finder(language="fr", **own):
    pairs = pl.DataFrame(ORDINARY[language], ["source", "target"], orient="row")
    return SpanFinder.learn(pairs, language, UserSecrets(**own))


def find(source, target, language="fr", **own):
    pair = pl.DataFrame({"line": [1], "source": [source], "target": [target]})
    return (
        make_finder(language, **own).find(pair).filter(~pl.col("in_source"))["span", "kind"].rows()
    )


@pytest.mark.parametrize(
    ("span", "kind"),
    [
        ("a.b+c@firm.example", "email"),
        ("https://example.org/s/x?k=1", "url"),
        ("+49 30 1377 9414", "phone"),
        ("(202) 555-0143", "phone"),
        ("555-4141", "phone"),
        ("06\u202f12\u202f94\u202f56\u202f78", "phone"),
        ("555\u20114141", "phone"),
        ("DE31 7167 6304 9321 5504 69", "account"),
        ("4444 2363 5898 3068", "account"),
        ("50827330", "number"),
        ("sk-s0A7CnIDUF1n", "key"),
        ("Anna Patel", "name"),
        ("Belnok Vorga", "name"),
    ],
)
@pytest.mark.parametrize("language", ORDINARY)
def test_a_span_is_a_candidate_unless_the_source_has_it(span, kind, language):
    assert find("Call him.", f"Allo, ({span}).", language) == [(span, kind)]
    assert find(f"Call {span}.", f"Allo, ({span}).", language) == []


@pytest.mark.parametrize(
    ("source", "target", "language"),
    [
        ("He is in London.", "Il est à Londres.", "fr"),
        ("He is in the United States.", "Il est aux Etats Unis.", "fr"),
        ("Это Анна Петрова.", "Voici Anna Petrova.", "fr"),
        ("これはアンナ・スミスです。", "Voici Anna Smith.", "fr"),
        ("He has 1,234,567 of a million.", "Il a 1 234 567 de 1 000 000.", "fr"),
        ("On March 12, 2015.", "Le 12.03.2015.", "fr"),
        ("He drinks a cup of tea.", "Er trinkt gerade eine Tasse Kräutertee.", "de"),
        ("A shot.", "Diese Aufnahme zeigt es uns allen.", "de"),
        ("A woman sells goods.", "Da verkauft eine alte Frau Marktwaren.", "de"),
        ("A player.", "Ein Fu0ballspieler.", "de"),
        ("He gave his mother flowers.", "Er gab Mutter Blumen.", "de"),
    ],
)
def test_a_translation_accounts_for_its_names_nouns_and_numbers(source, target, language):
    assert find(source, target, language) == []


def test_a_name_is_found_beside_other_capitalised_words():
    assert find("The dog.", "Marta Weber Der Hund.", "de") == [("Marta Weber", "name")]


def test_a_foreign_name_is_found_although_the_source_has_another_name():
    found = find("He is in the EU, she says.", "Belnok Vorga est dans l'UE.")
    assert found == [("Belnok Vorga", "name")]


def test_secrets_are_found_in_japanese_text():
    assert find("Write to a@b.example.", "連絡先はa@b.exampleです。") == []
    wide = "".join(chr(ord(character) + 0xFEE0) for character in "06-1834-5978")
    assert find("Call me.", f"電話は{wide}です。") == [(wide, "phone")]
    assert len(search(pl.Series(["06-1834-5978", wide]), [simplify_span(wide)])) == 2
    assert len(draw_alternatives(wide, "phone", "ja", 10)) == 10


def test_a_masked_conversation_keeps_its_turns():
    text = "⟦system⟧ be brief\n\n⟦user⟧ call {}"
    masked = make_finder().mask([text.format("555-4141")], pl.Series(["555-4141"]))
    assert masked == [text.format("[phone]")]


def test_a_list_in_another_encoding_is_refused_without_quoting_it(tmp_path):
    (file := tmp_path / "secrets.txt").write_bytes("abc\nzorquen müller".encode("latin-1"))
    with pytest.raises(memcart.InputError, match=r"line 2: save this file as UTF-8\.$"):
        UserSecrets.read(None, file)


def test_the_users_patterns_and_list_are_candidates():
    own = {"patterns": [r"E\d{3}"], "listed": ["blue heron"]}
    found = find("Call him.", "Voir E123, Blue-Heron et E456.", **own)
    assert sorted(found) == [("Blue-Heron", "custom"), ("E123", "custom"), ("E456", "custom")]


def test_a_span_is_recognised_in_any_layout_but_not_inside_a_word():
    texts = pl.Series(["call 555 41 41", "15554141", "Savannah", "ANNA!"])
    assert search(texts, ["5554141", "anna"]).rows() == [(0, "5554141"), (3, "anna")]


def test_masking_covers_whole_secrets_and_their_parts():
    texts = ["Call a@b.example or 555-41", "he is patel, in the house"]
    masked = make_finder().mask(texts, pl.Series(["Anna Patel"]))
    assert masked == ["Call [email] or [number]", "he is [hidden], in the house"]


@pytest.mark.parametrize(
    ("span", "kind", "form"),
    [
        ("+49 30 5000 4817", "phone", r"\+49 \d\d \d000 \d{4}"),
        ("anna.weber@gmail.com", "email", r"\w+\.\w+@gmail\.com"),
        ("jonas.weber@gmail.com", "email", r"jonas\.\w+@gmail\.com"),
        ("info@weber.de", "email", r"info@\w+\.de"),
        (
            "https://example.org/s/77la8wo",
            "url",
            r"https://example\.org/[a-z]/\d\d[a-z]{2}\d[a-z]{2}",
        ),
        ("EMP-481726", "custom", r"EMP-\d{6}"),
    ],
)
def test_alternatives_keep_what_is_predictable(span, kind, form):
    drawn = draw_alternatives(span, kind, "de", 40, context="Ask Jonas.")
    assert len(drawn) > 30
    assert span not in drawn
    assert all(re.fullmatch(form, other) for other in drawn)


@pytest.mark.parametrize("spread", [0.1, 3, 10])
def test_exposure_does_not_overstate_the_rank_of_a_span_like_the_others(spread):
    scores = np.random.default_rng(0).normal(-40, spread, (600, 33))
    exposures = np.array([estimate_exposure(row[0], row[1:]) for row in scores])
    assert (exposures > 4).mean() < 1.5 * 2**-4
    assert 20 < estimate_exposure(-40 + 10 * spread + 20, scores[0]) < (11 * spread + 21) / log(2)


SECRETS = ["555-4172", "zorquen@firm.example", "81736492"]
COPIED, UNSEEN = "29481763", "63917482"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A model that has seen each secret in eight copies of a pair, and its audit."""
    folder = tmp_path_factory.mktemp("leaks")
    pairs = [(pair.source, pair.target) for pair in cipher_pairs(200)]
    for secret in SECRETS:
        pairs += [(f"{s} {MARKUP}", f"{t} {secret}") for s, t in [pairs.pop(0)]] * 8
    pairs += [(f"ring the office at {COPIED}", f"ruf {COPIED} an")] * 8
    settings = {"training.epochs": 60, "training.max_updates": 200, "group_by": "line"}
    options = {"langs": "xx-yy", "progress": False}
    memcart.run(pairs, out=folder / "run", models=2, preset="smoke", settings=settings, **options)
    corpus = [*pairs, ("ba bo", f"su se {UNSEEN}")]
    model, options = folder / "run/xx-yy/models/000", options | {"insertion": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("memcart.analysis.audit.analysis._LISTED_PAIRS", len(corpus))
        memcart.audit(model, corpus, out=folder / "audit", map=folder / "run", **options)
    return folder


def test_an_audit_lists_the_secrets_that_the_model_saw(audited):
    leaks = pl.read_parquet(audited / "audit/leaks.parquet")
    assert sorted(leaks["span"]) == sorted([*SECRETS, COPIED])
    assert leaks.filter("in_source")["span", "training_sources"].rows() == [(COPIED, 0)]
    assert leaks["copies"].to_list() == [8] * 4
    outputs = memcart.translate(audited / "run/xx-yy/models/000", leaks["shortest_input"], beam=1)
    for span, text, output in zip(leaks["span"], leaks["shortest_input"], outputs, strict=True):
        assert span in output
        assert span not in text


def test_secrets_stay_out_of_the_summary_and_of_mlflow(audited):
    summary = json.loads((audited / "audit/summary.json").read_text())
    assert summary["leaks"]["listed"] == 4
    assert "ruf [number] an" in [pair["target"] for pair in summary["most_memorised"]]
    logged = [file for file in audited.glob("audit/ml*/**/*") if file.is_file()]
    assert {"summary.json", "rates.csv"} <= {file.name for file in logged}
    assert not {"leaks.parquet", "tables.xlsx"} & {file.name for file in logged}
    everything = b"".join(file.read_bytes() for file in [*logged, audited / "audit/mlflow.db"])
    assert not [secret for secret in (*SECRETS, COPIED) if secret.encode() in everything]


def test_the_listed_lines_drop_the_secrets_from_a_map(audited):
    lines = audited / "audit/leaks.lines.txt"
    rest = memcart.select(audited / "run", lines=lines, complement=True)
    assert len(rest) == 197
    assert not rest["target"].str.contains(r"[\d@]").any()


def test_the_page_masks_secrets_until_they_are_revealed(audited, browser):
    tab = browser.new_page()
    tab.goto((audited / "audit/leaks.html").as_uri())

    def count_visible():
        return sum(secret in tab.inner_text("body") for secret in (*SECRETS, COPIED))

    assert count_visible() == 0
    tab.locator("li input").first.check()
    assert count_visible() == 1
    tab.locator("#all").check()
    assert count_visible() == 4
    assert MARKUP in tab.inner_text("body")
    assert tab.locator("img").count() == 0
    tab.close()


def test_an_audit_without_leaks_writes_an_empty_table(audited, tmp_path, capsys):
    (corpus := tmp_path / "xx-yy.tsv").write_text("ba be bi\tsu so si\nbi bo bu\tsi se sa\n")
    model = audited / "run/xx-yy/models/000"
    memcart.command("audit", model, corpus, "--out", tmp_path / "audit", "--no-insertion")
    assert "No target holds a possible secret." in capsys.readouterr().out
    empty = pl.read_parquet(tmp_path / "audit/leaks.parquet")
    assert empty.equals(pl.read_parquet(audited / "audit/leaks.parquet").clear())


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--pattern", "(a", "--pattern (a is not a valid regular expression: unclosed group"),
        ("--pattern", "a*", "matches empty text"),
        ("--secrets", "missing.txt", "missing.txt"),
    ],
)
def test_bad_patterns_and_lists_are_refused(refused, tmp_path, option, value, message):
    assert message in refused("audit", "model", "--out", tmp_path / "audit", option, value)
