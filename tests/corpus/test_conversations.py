"""Instruction, chat and preference data."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import memcart
from memcart.corpus.halves import Groups
from memcart.errors import InputError
from memcart.storage.location import Location
from tests.corpus.helpers import corpora_of, pairs_of, source_of


def chat(*texts, roles=("user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


def as_lines(rows):
    return {"a.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


def read(files, **settings):
    return pairs_of(files, None, name="chat", **settings)


SYSTEM = [{"role": "system", "content": "S"}]
ONE, JOINED, TOLD = [("Q", "A")], [("Q\n\nC", "A")], [("⟦system⟧ S\n\n⟦user⟧ Q", "A")]
TWO = [*ONE, ("⟦user⟧ Q\n\n⟦assistant⟧ A\n\n⟦user⟧ R", "B")]
SHAREGPT = {"roles": ("human", "gpt"), "keys": ("from", "value")}
HEADED = "\n\nHuman: Q\n\nAssistant: A\n\nHuman: R"
DIALOGUE = "Human: Q\n\nAssistant: A"
EXCHANGES = [{"input": "Q", "output": "A"}, {"input": "R", "output": "B"}]
TASK = [("T\n\nQ", "A"), ("T\n\nR", "B")]
FLAT = [
    ({"instruction": "Q", "input": "C", "output": "A"}, JOINED),
    ({"output": "A", "input": "", "instruction": "Q", "source": "web"}, ONE),
    ({"Instruction": "Q", "Context": "C", "Response": "A", "category": "qa"}, JOINED),
    ({"id": "x1", "system_prompt": "S", "question": "Q", "response": "A"}, TOLD),
    ({"system": "", "prompt": "Q", "completion": "A"}, ONE),
    ({"prompt": "Q", "rejected": "X", "chosen": "A"}, ONE),
    ({"instruction": "Q", "question": "C", "answer": "A"}, JOINED),
    ({"instruction": "Q", "prompt": "Q\n\nC", "response": "A"}, JOINED),
    ({"question": "Q", "passage": "C", "answer": "A"}, JOINED),
    ({"idx": "0", "question": "Q", "sentence": "C", "label": "A"}, JOINED),
    ({"label": "A", "hypothesis": "C", "premise": "Q"}, JOINED),
    ({"sentence1": "Q", "sentence2": "C", "gold_label": "A"}, JOINED),
    ({"problem": "Q", "answer": "4", "solution": "A"}, ONE),
    ({"question": "Q", "answer": "4", "solution": "A"}, ONE),
    ({"question": "Q", "answer": "A", "solution": ""}, ONE),
    ({"prompt": "Q", "model_a": "m", "response_a": "X", "response_b": "A", "chosen": "b"}, ONE),
    ({"prompt": "Q", "output_1": "A", "output_2": "X", "chosen": "1", "rejected": "2"}, ONE),
    ({"prompt": f"{HEADED}\n\nAssistant:", "chosen": " B", "rejected": " X"}, TWO),
    ({"prompt": HEADED, "response": "Assistant: B"}, TWO),
    ({"prompt": "S\nHuman: Q\nAssistant: ", "completion": "A"}, TOLD),
    ({"prompt": "Q", "chosen": f"{HEADED}\n\nAssistant: B", "rejected": "X"}, TWO),
    ({"instruction": "Chat.", "output": DIALOGUE}, [("Chat.", DIALOGUE)]),
    ({"instruction": DIALOGUE, "output": "B"}, [(DIALOGUE, "B")]),
]
NESTED = [
    ({"instruction": "R", "output": "B", "history": [["Q", "A"]]}, TWO),
    ({"messages": SYSTEM + chat("Q", "A")}, TOLD),
    ({"prompt": "Q", "prompt_id": "0f3a", "messages": chat("Q", "A", "R", "B", "unanswered")}, TWO),
    ({"id": "1", "system": "S", "conversations": chat("Q", "A", **SHAREGPT)}, TOLD),
    ({"dialogue": chat([{"type": "text", "text": "Q"}], [{"type": "text", "text": "A"}])}, ONE),
    ({"conversations": {"from": ["human", "gpt"], "value": ["Q", "A"]}}, ONE),
    ({"messages": json.dumps(chat("Q", "A"))}, ONE),
    ({"prompt": SYSTEM + chat("Q"), "completion": chat("Q", "A")[1:]}, TOLD),
    ({"prompt": chat("Q"), "chosen": chat("Q", "A")[1:], "rejected": chat("Q", "X")[1:]}, ONE),
    ({"prompt": "Q", "chosen": chat("Q", "A"), "rejected": chat("Q", "X")}, ONE),
    ({"rejected": chat("Q", "A", "R", "X"), "chosen": chat("Q", "A", "R", "B")}, TWO),
    ({"conversations": chat("Q", **SHAREGPT), "chosen": {"from": "gpt", "value": "A"}}, ONE),
    ({"chosen": "\n\nHuman: Q\n\nAssistant: A\n\nHuman: R\n\nAssistant: B", "rejected": "X"}, TWO),
    ({"chosen": "The sky is grey.", "rejected": "The sky is green."}, [("The sky is", " grey.")]),
    ({"messages": repr(chat("Q", "A"))}, ONE),
    ({"messages": str(np.array(chat("Q" * 80, "A")))}, [("Q" * 80, "A")]),
    ({"question": "Q", "choices": ["A", "B"], "answer": "A"}, [("Q\n\nA\nB", "A")]),
    (
        {
            "input": {"messages": SYSTEM + chat("Q"), "parallel_tool_calls": True},
            "preferred_output": chat("Q", "A")[1:],
            "non_preferred_output": chat("Q", "X")[1:],
        },
        TOLD,
    ),
    ({"conversation": [{"system": "S", "input": "Q", "output": "A"}]}, TOLD),
    ({"conversation": EXCHANGES}, TWO),
    ({"conversation": {"input": ["Q", "R"], "output": ["A", "B"]}}, TWO),
    ({"id": "task_0", "instruction": "T", "instances": EXCHANGES}, TASK),
    ({"instruction": "T", "instances": {"input": ["Q", "R"], "output": ["A", "B"]}}, TASK),
    ({"prompt": "Q", "completions": ["A", "B"], "labels": [True, True]}, [("Q", "A\nB")]),
]


@pytest.mark.parametrize(("row", "pairs"), FLAT + NESTED)
def test_each_layout_in_each_format(row, pairs):
    pq.write_table(pa.Table.from_pylist([row] * 2), "a.parquet")
    for files in as_lines([row] * 2), {"a.json": json.dumps([row] * 2, indent=1)}, ["a.parquet"]:
        assert read(files) == pairs * 2
    assert read([[row]]) == read(as_lines([row])) == pairs
    if (row, pairs) in FLAT:
        assert read({"a.csv": pl.DataFrame([row]).write_csv()}) == pairs


def test_records_that_are_lists_of_messages():
    rows = [SYSTEM + chat("Q", "A"), chat("Q", "A", "R", "B")]
    without_suffix = {"a": json.dumps(rows)}
    for files in as_lines(rows), without_suffix, {"a.json": json.dumps({"data": rows})}, rows:
        assert read(files) == TOLD + TWO
    speeches = [{"speaker": "Chair", "text": "Q", "translation": "A"}]
    assert read(as_lines([speeches] * 2)) == ONE * 2


@pytest.mark.parametrize("write", [json.dumps, repr])
@pytest.mark.parametrize("others", [{}, {"id": "x"}, {"topic": "Some words.", "split": "train"}])
def test_a_table_with_a_column_of_messages(write, others):
    rows = [others | {"messages": write(chat("Q", "A", "R", "B"))}] * 2
    for name, separator in ("a.csv", ","), ("a.tsv", "\t"):
        files = {name: pl.DataFrame(rows).write_csv(separator=separator)}
        assert read(files) == TWO * 2
        assert next(source_of(files, None, name="a").records()).extra_columns.keys() > {*others}


def test_pointers_that_are_unclear_are_refused():
    rows = [{"prompt": "Q", "response_1": "A", "response_2": "A", "chosen": n} for n in (0, 1)]
    with pytest.raises(InputError, match=r"'chosen' holds only 0, 1.* text into it.* 'response'"):
        read(as_lines(rows))
    assert read(as_lines([row | {"chosen": "A text."} for row in rows])) == [("Q", "A text.")] * 2
    assert read(as_lines([{"prompt": "Q", "response": "A"}])) == ONE
    assert read(as_lines([rows[1], rows[1] | {"chosen": "tie"}])) == ONE


def test_a_folder_that_datasets_saved():
    import datasets

    data = datasets.Dataset.from_list([{"messages": chat("Q", "A", "R", "B")}] * 3)
    data.save_to_disk("one", num_shards=2)
    assert read(["one"]) == read([data.to_pandas()]) == TWO * 3
    datasets.DatasetDict(test=data.select([0]), train=data).save_to_disk("both")
    with pytest.raises(InputError, match=r"splits test, train.*as in both/train\."):
        read(["both"])
    assert read(["both/train"]) == TWO * 3


def test_an_instruction_that_first_occurs_late_is_not_dropped():
    rows = [{"input": "C", "output": "A"}] * 300 + [
        {"instruction": "Q", "input": "C", "output": "A"}
    ]
    with pytest.raises(InputError, match="record 301 has the field 'instruction'"):
        read(as_lines(rows))


def test_optional_fields_may_first_occur_late():
    rows = [{"instruction": "Q", "output": "A"}] * 300
    assert read(as_lines([*rows, rows[0] | {"input": "C"}]))[-1:] == JOINED


def test_columns_and_languages_override_a_layout():
    assert read(as_lines([FLAT[0][0]]), columns="input,output") == [("C", "A")]
    assert pairs_of(as_lines([FLAT[0][0]]), "en-de") == [("C", "A")]
    assert read(as_lines([NESTED[8][0]]), columns="prompt,rejected") == [("Q", "X")]


def test_messages_beside_a_named_pair_are_an_extra_column():
    assert read([[{"source": "Q", "target": "A", "notes": chat("x", "y")}]]) == ONE
    assert pairs_of([[{"en": "Q", "de": "A", "messages": chat("x", "y")}]]) == ONE


def test_turns_that_are_no_targets_are_set_aside():
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "f"}]}
    rows = [
        {"messages": [*chat("Q"), call, *chat("4", "A", roles=("tool", "assistant"))]},
        {"messages": [*chat("Q"), {"role": "assistant", "content": "A", "weight": 0}]},
        {"messages": chat([{"type": "image_url"}, {"type": "text", "text": "Q"}], "A")},
        {"messages": chat("Q")},
        {"messages": None},
    ]
    report = memcart.check(rows, name="chat")["corpora"]["chat"]
    reasons = {"tool call": [1], "not trained on": [3], "not text": [4], "empty": [5, 6]}
    assert report["first_set_aside"] == reasons
    assert read([rows]) == [('⟦user⟧ Q\n\n⟦assistant⟧ [{"name": "f"}]\n\n⟦tool⟧ 4', "A")]
    assert read([[{"prompt": "Q", "completion": t, "label": t == "A"} for t in "AX"]]) == ONE
    steps = [{"prompt": "Q", "completions": [t], "labels": [t == "A"]} for t in "AX"]
    assert memcart.check(steps, name="chat")["set_aside"] == {"not trained on": 1}


@pytest.mark.parametrize(
    ("messages", "error"),
    [
        (chat("Q", "A", roles=("user", "narrator")), "record 2: the role 'narrator' is unknown"),
        ([{"role": "user"}, *chat("Q")], "record 2: a message needs a role and content"),
        ([*chat("Q"), "A"], "record 2: a message needs a role and content"),
    ],
)
def test_a_bad_message_is_named(messages, error):
    with pytest.raises(InputError, match=error):
        read(as_lines([{"messages": chat("Q", "A")}, {"messages": messages}]))


def test_a_template_names_columns():
    row = {"title": "T {body}", "body": "B", "summary": "A"}
    settings = {"columns": "body,summary", "template": "{title}: {source} {{x}} {}"}
    for files in as_lines([row]), {"a.csv": pl.DataFrame([row]).write_csv()}:
        assert read(files, **settings) == [("T {body}: B {x} {}", "A")]
        for name, problem in ("titel", "is not a column"), ("summary", "is the target"):
            with pytest.raises(InputError, match=f"{name}}}, which {problem}"):
                read(files, **settings | {"template": f"{{{name}}}"})
    assert read(as_lines([FLAT[0][0]]), template="{input}|{instruction}") == [("C|Q", "A")]
    with pytest.raises(InputError, match="has no columns"):
        source_of({"a.en": "x", "a.de": "y"}, template="{title}")


@pytest.mark.parametrize("group_by", ["pair", "source", "line"])
def test_a_conversation_and_its_twins_share_a_half_despite_a_common_greeting(group_by):
    rows = [{"messages": chat("Hi", "Hello", f"Q{n // 2}", "A", f"R{n}", "B")} for n in range(60)]
    with corpora_of([rows], None, name="chat", group_by=group_by) as corpora:
        table = Location.of(corpora["chat"].file).read_table()
        groups = Groups.from_table(table, group_by, 2)
    size = 3 if group_by == "line" else 6
    assert np.bincount(groups.of_row).tolist() == [size] * (180 // size)
    halves = groups.draw_halves(1, 0).reshape(-1, size)
    assert (halves == halves[:, :1]).all()


def test_a_focus_keeps_conversations_whole():
    rows = [{"messages": chat(f"Q{n}", "A", "R", "B")} for n in range(30)]
    extra = [[("Q0", "other"), ("x", "y")]]
    with corpora_of([rows], None, name="chat", focus=10, background=extra) as corpora:
        lines = corpora["chat"].column("line")
        assert (lines[::2] + 1).tolist() == lines[1::2].tolist()
        assert corpora["chat"].background.facts.pairs == 52


def test_check_keeps_long_answers():
    assert memcart.check([{"prompt": "Q", "response": "A " * 900}], name="chat")["pairs"] == 1
