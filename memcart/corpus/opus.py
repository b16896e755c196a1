"""Corpora from OPUS (Tiedemann, 2012), named as `opus:Tatoeba` or `opus:Tatoeba/v2023-04-12`."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Callable
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import platformdirs

from memcart.corpus.languages import LanguagePair
from memcart.errors import InputError, RunError
from memcart.formatting import join_some
from memcart.storage.location import Location
from memcart.version import __version__

PREFIX = "opus:"

_API = "https://opus.nlpl.eu/opusapi/"
_NAME = r"\w[\w.+-]*"


def fetch(name: str, langs: LanguagePair | None, say: Callable[[str], None]) -> str:
    """Download an OPUS corpus as a zipped Moses pair, and return the path of the zip.

    The download is cached, so that a resumed run reads the same text.
    """
    found = re.fullmatch(rf"{PREFIX}({_NAME})(?:/({_NAME}))?", name)
    if found is None or langs is None:
        raise InputError(f"{name}: write opus:NAME or opus:NAME/VERSION, and add --langs.")
    corpus, version, (first, second) = found[1], found[2] or "latest", sorted(langs)
    cache = Location.of(platformdirs.user_cache_path("memcart"))
    cached = cache / f"opus/{corpus}/{version}/{first}-{second}.txt.zip"
    if cached.exists():
        return str(cached)
    try:
        offers = _query_api(source=first, target=second, corpus=corpus, version=version)
        if not offers:
            others = _query_api(source=first, target=second, version="latest")
            names = sorted({f"{offer['corpus']}/{offer['version']}" for offer in others})
            hint = f"It has {join_some(names, most=40)}." if names else "Check the language codes."
            raise InputError(f"OPUS has no {name.removeprefix(PREFIX)} for {langs}. {hint}")
        say(f"Fetching {offers[0]['url']} into {cached.parent}")
        with _get(offers[0]["url"]) as response, cached.publishing() as draft:
            with draft.open("wb") as file:
                shutil.copyfileobj(response, file)
            # A zip's index is at its end, so this detects a truncated download.
            zipfile.ZipFile(draft).close()
    except (OSError, HTTPException, zipfile.BadZipFile, json.JSONDecodeError, LookupError) as error:
        raise RunError(
            f"{name} could not be fetched from OPUS ({error}). Try again, or download its Moses "
            "zip yourself and use that file."
        ) from None
    return str(cached)


def _query_api(**query: str) -> list[dict[str, Any]]:
    """Query the OPUS API for zipped Moses pairs in exactly the two requested languages.

    The API also lists monolingual files and regional variants, which are filtered out.
    """
    api = os.environ.get("MEMCART_OPUS_API", _API)
    with _get(f"{api}?{urlencode({**query, 'preprocessing': 'moses'})}") as response:
        offers = json.load(response)["corpora"]
    wanted = {query["source"], query["target"]}
    return [o for o in offers if {o["source"], o["target"]} == wanted and o["url"].endswith(".zip")]


def _get(url: str) -> Any:
    if not url.startswith(("https://", "http://")):
        raise OSError(f"{url} is not a web address")
    return urlopen(Request(url, headers={"User-Agent": f"memcart/{__version__}"}), timeout=60)
