"""The files of WMT and IWSLT, tar archives, and text with `|||`."""

import gzip
import io
import lzma
import tarfile

import pytest

from memcart.errors import InputError
from tests.corpus.helpers import pairs_of, source_of, zstd

PAIRS = [("R&D < sales", "F&E < Verkauf"), ("Two | 2.", "Zwei | 2.")]
REVERSED = [pair[::-1] for pair in PAIRS]
ENGLISH, GERMAN = zip(*PAIRS, strict=True)


def segments(texts, is_xml=True, step=1):
    escape = str.maketrans({"&": "&amp;", "<": "&lt;"} if is_xml else {})
    lines = [f'<seg id="{n}"> {text.translate(escape)} </seg>\n' for n, text in enumerate(texts, 1)]
    return "".join(lines[::step])


def mteval(role, *versions, is_xml=False, language="any", step=1):
    documents = (f'<doc docid="d">\n{segments(v, is_xml, step)}</doc>\n' for v in versions)
    text = f'<{role}set srclang="{language}" trglang="german">\n{"".join(documents)}</{role}set>\n'
    return f'<?xml version="1.0"?>\n<mteval>\n{text}</mteval>' if is_xml else text


def tarred(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.mark.parametrize("is_xml", [False, True])
def test_a_file_for_each_side(is_xml):
    reference = mteval("ref", GERMAN, ["second", "reference"], is_xml=is_xml, step=-1)
    source = mteval("src", ENGLISH, is_xml=is_xml, language="english")
    for files in {"t.de.xml": reference, "t.en.xml": source}, {"b": reference, "a": source}:
        assert pairs_of(files) == pairs_of(files, None) == PAIRS
        assert str(source_of(files, None).langs) == "en-de"
        assert pairs_of(files, "de-en") == REVERSED
    with pytest.raises(InputError, match="from en to de, but the language pair is en-fr"):
        pairs_of(files, "en-fr")


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (mteval("ref", GERMAN[:1]), "r.de.sgm lacks 1 segment of s.en.sgm, first segment 2"),
        (mteval("ref", GERMAN)[:-20], "cut short"),
        (mteval("ref", GERMAN).replace("</seg>", "", 1), "segment 1 .* has no closing tag"),
    ],
)
def test_sides_that_do_not_match(reference, message):
    with pytest.raises(InputError, match=message):
        pairs_of({"s.en.sgm": mteval("src", ENGLISH), "r.de.sgm": reference})


def test_an_archive_of_test_sets_gives_those_of_the_direction():
    sets = {"t-ende-src.en": ENGLISH, "t-ende-ref.de": GERMAN}
    sets |= {"t-deen-src.de": ["Drei"], "t-deen-ref.en": ["Three"]}
    files = {"t.tar": tarred({f"{k}.sgm": mteval(k[7:10], texts) for k, texts in sets.items()})}
    assert pairs_of(files) == PAIRS
    assert pairs_of(files, "de-en") == [("Drei", "Three")]


def test_an_iwslt_archive_with_a_monolingual_file():
    members = {"en-de/train.tags.en-de.en": "Three", "en-de/train.tags.en-de.de": "Drei"}
    members["en-de/IWSLT17.TED.dev2010.en-de.en.xml"] = mteval("src", ENGLISH, is_xml=True)
    members["en-de/IWSLT17.TED.dev2010.en-de.de.xml"] = mteval("ref", GERMAN, is_xml=True)
    files = {"en-de.tgz": gzip.compress(tarred(members | {"en-de/train.de": "Drei\nVier"}))}
    assert pairs_of(files) == pairs_of(files, None) == [*PAIRS, ("Three", "Drei")]
    with pytest.raises(InputError, match=r"news\.de has no .* Extract .* only the other files"):
        pairs_of({"en-de.tar": tarred(members | {"en-de/news.de": "Vier"})})
    assert pairs_of(members) == [*PAIRS, ("Three", "Drei")]


def test_wmt_xml():
    source = f'<src lang="en"><p>{segments(ENGLISH)}</p></src>'
    others = f'<hyp lang="de">{segments("xy")}</hyp><ref lang="fr">{segments("uv")}</ref>'
    references = "".join(f'<ref lang="de">{segments(t, step=-1)}</ref>' for t in (GERMAN, "zz"))
    documents = f'<doc id="1">{source}{others}{references}</doc><doc id="suite">{source}</doc>'
    files = {"wmt.xml": f'<dataset><collection id="general">{documents}</collection></dataset>'}
    assert pairs_of(files) == PAIRS
    assert pairs_of(files, "de-en") == REVERSED
    with pytest.raises(InputError, match=r"contains en-fr, en-de\. Choose one with --langs"):
        pairs_of(files, None)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, zstd])
def test_a_moses_pair_in_a_tar_archive(compress):
    members = {"./c/t.de": "\n".join(GERMAN), "./c/t.en": "\n".join(ENGLISH)}
    content = compress(tarred(members | {"./c/._t.en": "x", "./README": "x"}))
    assert pairs_of({"c.tgz": content}) == PAIRS
    with pytest.raises(InputError, match="cut short"):
        pairs_of({"c.tgz": content[: min(520, len(content) // 2)]})


def test_triple_bars():
    text = "".join(f"{source} ||| {target}\n" for source, target in PAIRS)
    assert pairs_of({"a.en-de": text}) == PAIRS
    assert pairs_of({"a.txt": text, "b.txt": text}) == PAIRS * 2


def test_a_tmx_file_without_segments():
    unit = '<tu><tuv lang="en">One</tuv><tuv lang="de">Eins</tuv></tu>'
    with pytest.raises(InputError, match="within a seg"):
        pairs_of({"a.tmx": f"<tmx><body>{unit}</body></tmx>"})
