"""Corpora from OPUS (Tiedemann, 2012), named as `opus:Tatoeba` or `opus:Tatoeba/v2023-04-12`."""

import difflib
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

from memcart.corpus.languages import LanguagePair, normalise_code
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
        offers = offers or [
            _search_catalogue(corpus, None if version == "latest" else version, langs)
        ]
        say(f"Fetching {offers[0]['url']} into {cached.parent}")
        if not found[2]:
            release = f"{PREFIX}{offers[0]['corpus']}/{offers[0]['version']}"
            say(f"To read the same release on another machine, write {release}.")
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


def _search_catalogue(corpus: str, version: str | None, langs: LanguagePair) -> dict[str, Any]:
    """Find a corpus whatever the case of its name and codes, or say what OPUS has instead.

    Without `version`, take the newest release that has the language pair, which need not be the
    corpus's latest.
    """
    spellings = (tuple(sorted(map(spell, langs))) for spell in (str, str.lower, normalise_code))
    offers = [o for a, b in dict.fromkeys(spellings) for o in _query_api(source=a, target=b)]
    named = [offer for offer in offers if offer["corpus"].lower() == corpus.lower()]
    named.sort(key=lambda offer: [*map(int, re.findall(r"\d+", offer["version"]))], reverse=True)
    for offer in named:
        if version is None or offer["version"].lower().lstrip("v") == version.lower().lstrip("v"):
            return offer
    offers.sort(key=lambda offer: int(offer.get("alignment_pairs") or 0), reverse=True)
    names = {offer["corpus"].lower(): offer["corpus"] for offer in offers}
    if named:
        hint = f"Its versions are {', '.join(dict.fromkeys(o['version'] for o in named))}."
    elif close := difflib.get_close_matches(corpus.lower(), names, 1):
        hint = f"Did you mean {PREFIX}{names[close[0]]}?"
    elif names:
        hint = f"Its largest corpora for them are {join_some([*names.values()], most=20)}."
    else:
        hint = "Check the language codes."
    raise InputError(f"OPUS has no {corpus}{f'/{version}' if version else ''} for {langs}. {hint}")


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
