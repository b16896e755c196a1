"""Downloads from a stand-in for OPUS's API, whose answers have the fields of the real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from memcart.errors import InputError, RunError
from tests.corpus.helpers import pairs_of, zipped

ARCHIVE = zipped({"README": "", "Tatoeba.de-en.de": "Eins.\n", "Tatoeba.de-en.en": "One.\n"})


class Opus(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.asked.append(query or url.path)
        home = f"http://127.0.0.1:{self.server.server_port}/OPUS-Tatoeba/v1"
        common = {"corpus": "Tatoeba", "version": "v1", "preprocessing": "moses", "source": "de"}
        offers = [
            {**common, "target": "", "url": f"{home}/raw/de.zip"},
            {**common, "target": "en", "url": f"{home}/moses/de-en.txt.zip"},
        ]
        offers += [
            {**offers[1], "corpus": "Old", "version": v, "source": "en", "target": "zh_cn"}
            | {"url": f"{home}/{v}/en-zh_cn.txt.zip"}
            for v in ("v9", "v10")
        ]
        latest = {"Tatoeba": "v1", "Old": "v11"}.get(query.get("corpus"))
        wanted = {k: latest if v == "latest" else v for k, v in query.items() if k != "target"}
        offers = [offer for offer in offers if wanted.items() <= offer.items()]
        body = json.dumps({"corpora": offers}).encode() if query else self.server.archive
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def opus(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Opus) as server:
        server.asked, server.archive = [], ARCHIVE
        monkeypatch.setenv("MEMCART_OPUS_API", f"http://127.0.0.1:{server.server_port}/opusapi/")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_corpus_is_fetched_once_for_both_directions(opus):
    assert pairs_of(["opus:Tatoeba"], "en-de") == [("One.", "Eins.")]
    assert pairs_of(["opus:Tatoeba"], "de-en") == [("Eins.", "One.")]
    query = {"corpus": "Tatoeba", "source": "de", "target": "en", "preprocessing": "moses"}
    assert opus.asked == [query | {"version": "latest"}, "/OPUS-Tatoeba/v1/moses/de-en.txt.zip"]
    pairs_of(["opus:Tatoeba/v1"])
    assert opus.asked[2] == query | {"version": "v1"}


def test_names_and_codes_have_any_case_and_a_pair_may_be_in_older_versions_only(opus):
    assert pairs_of(["opus:tatoeba"]) == [("One.", "Eins.")]
    opus.archive = zipped({"Old.en-zh_cn.en": "One.\n", "Old.en-zh_cn.zh_cn": "一个\n"})
    assert pairs_of(["opus:old"], "zh_CN-en") == [("一个", "One.")]
    assert opus.asked[-1].endswith("/v10/en-zh_cn.txt.zip")


def test_a_download_that_broke_off_is_not_kept(opus):
    opus.archive = ARCHIVE[:-30]
    with pytest.raises(RunError, match="could not be fetched"):
        pairs_of(["opus:Tatoeba"])
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("name", "langs", "message"),
    [
        ("opus:tatoba", "en-de", "no tatoba for en-de. Did you mean opus:Tatoeba"),
        ("opus:Bible", "en-de", "largest corpora for them are Tatoeba"),
        ("opus:Tatoeba/v7", "en-de", "Its versions are v1"),
        ("opus:Tatoeba", "en-xx", "Check the language codes"),
        ("opus:Tatoeba", None, "--langs"),
        ("opus:../x", "en-de", "write opus:NAME"),
    ],
)
def test_what_opus_lacks_is_named(opus, name, langs, message):
    with pytest.raises(InputError, match=message):
        pairs_of([name], langs)
