import json

import polars as pl
import pytest

import memcart
from memcart.errors import InputError
from memcart.studies.systems import ModelSystem, Recorded, SystemOptions
from memcart.studies.tables import Table
from tests.pretrained import BERT, at_hand
from tests.studies.in_process import make_context

OPTIONS = SystemOptions(out="unused")
ROWS = [{"word": '"=1+1", he said', "count": 3}, {"word": "NaN", "count": -1}]


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "json", "parquet", "arrow", None])
def test_every_kind_of_table_gives_the_same_cells(tmp_path, ending):
    frame, file = pl.DataFrame(ROWS), tmp_path / f"table.{ending}"
    writers = {
        "csv": frame.write_csv,
        "tsv": lambda file: frame.write_csv(file, separator="\t", quote_style="never"),
        "jsonl": frame.write_ndjson,
        "json": frame.write_json,
        "parquet": frame.write_parquet,
        "arrow": frame.write_ipc,
    }
    if ending:
        writers[ending](file)
    table = Table.read(str(file) if ending else ROWS, OPTIONS)
    assert table.columns(word=str, count=int).to_dicts() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("word\tcount\n", "holds no rows"),
        ("word\tn\na\t1\n", "has no column count. Its header names word, n"),
        ("word\tcount\na\t1\n\nb\tmany\n", "line 4: count must be a whole number, not 'many'"),
        ("word\tcount\nc\t1\n", "line 2: word must be one of a, b, not 'c'"),
        ("word\tcount\na\t1\t2\n", "line 2: 3 columns where the header has 2"),
        ("word\tword\na\t1\n", "names word twice"),
    ],
)
def test_a_bad_table_is_refused_by_its_line(tmp_path, text, message):
    (file := tmp_path / "table.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        Table.read(str(file), OPTIONS).columns(word=["a", "b"], count=int)


def test_a_recorded_system_lists_the_inputs_that_it_lacks(tmp_path):
    system = Recorded.read([{"source": "a  b", "output": "x"}], OPTIONS)
    study = make_context(tmp_path, OPTIONS)
    assert system.answers(["a b"], study) == {"a b": "x"}
    with pytest.raises(InputError, match="no output for 1 input of 2, such as 'c'"):
        system.answers(["a b", "c"], study)
    assert json.loads((tmp_path / "unanswered.jsonl").read_text()) == {"source": "c"}
    with pytest.raises(InputError, match="row 2: 'a' has another output"):
        Recorded.read([{"source": "a", "output": output} for output in "xy"], OPTIONS)


def test_a_runs_model_answers_as_translate_does(mapped, tmp_path):
    model = str(mapped / "xx-yy/models/000")
    texts = memcart.load_map(mapped, "xx-yy")["source"].to_list()[10:30]
    answers = ModelSystem.find(model, OPTIONS).answers(texts, make_context(tmp_path, OPTIONS))
    assert [answers[text] for text in texts] == memcart.translate(model, texts, beam=1)


def test_what_cannot_write_is_refused():
    with pytest.raises(InputError, match="needs --langs"):
        ModelSystem.find("checkpoint.pt", OPTIONS)
    with pytest.raises(InputError, match="encoder"):
        ModelSystem.find(at_hand(BERT), OPTIONS)
