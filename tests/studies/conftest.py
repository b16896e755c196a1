import random

import pytest

from tests.pretrained import small_bert

TOPICS = {"=animal": "dog cat horse", "$colour$": "red green blue", "fruit": "apple pear plum"}
FILLERS = [str(number) for number in range(100)]
"""Each is one token."""


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return small_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def topics(tmp_path_factory):
    """One word tells the label, and three others tell the example."""
    draw, rows = random.Random(0), []
    for label, words in list(TOPICS.items()) * 60:
        rows.append(f"{label}\t{draw.choice(words.split())} {' '.join(draw.sample(FILLERS, 3))}\n")
    file = tmp_path_factory.mktemp("topics") / "topics.tsv"
    file.write_text("label\ttext\n" + "".join(rows))
    return file


@pytest.fixture(scope="session")
def tagged(tmp_path_factory):
    draw, sentences = random.Random(0), []
    names = {"place": ["paris", "new\tB-place\nyork", "rome"], "person": ["john", "mary", "zyxwv"]}
    for kind in ["place", "place", "person", None] * 40:
        words = [f"{word}\tO" for word in draw.sample(FILLERS[:12], 4)]
        if kind:
            name = draw.choice(names[kind])
            words.insert(draw.randrange(5), name + ("\tI-" if "\n" in name else "\tB-") + kind)
        sentences.append("\n".join(words))
    file = tmp_path_factory.mktemp("tagged") / "train.conll"
    file.write_text("-DOCSTART- O\n\n" + "\n\n".join(sentences))
    return file
