"""The ways in which a run's backend and recipe affect how its corpus is read."""

from contextlib import nullcontext
from dataclasses import replace
from typing import cast

from memcart.config import Request, Settings
from memcart.corpus.files import MOST_CHARACTERS
from memcart.corpus.revision import limit_tokens
from memcart.corpus.table import Corpus
from memcart.errors import require
from memcart.models.backend import Backend, LimitedBackend
from memcart.models.pretrained.recipe import SLOT, split_template
from memcart.results.identity import Identity
from memcart.results.run_folder import RunFolder
from memcart.storage.bundle import open_bundle


def is_pretrained(settings: Settings) -> bool:
    return settings.backend.startswith("hf:")


def choose_reading_settings(request: Request, resumed: Identity | None) -> Settings:
    """Return the run's settings, with the default limit and the columns that its prompt names.

    A pretrained model has no limit in characters, and a run that has begun keeps its limit.
    """
    settings = request.settings
    usual = MOST_CHARACTERS if is_pretrained(settings) else None
    limit = settings.max_characters or (resumed.design.max_characters if resumed else usual)
    prompt = request.recipe_changes.get("prompt.template")
    fields = split_template(str(prompt.value)).fields if prompt and prompt.value else SLOT
    require(
        fields == SLOT or not settings.template,
        "Both template and prompt.template name columns. Name them in only one of the two.",
    )
    template = settings.template if fields == SLOT else fields
    return replace(settings, max_characters=limit, template=template)


def apply_token_limits(
    corpora: dict[str, Corpus], backend: Backend, folder: RunFolder, resumed: Identity | None
) -> dict[str, Corpus]:
    """Set aside the pairs that are too long for a pretrained model.

    A run that has begun counts their tokens with the tokeniser that it stored.
    """
    limited, find_limit = {}, cast(LimitedBackend, backend).token_limit
    for langs, corpus in corpora.items():
        stored = None
        if resumed and langs in resumed.vocabularies:
            files = resumed.vocabularies[langs].files
            parent = folder.pair(langs, resumed.design).vocabularies
            stored = open_bundle(parent / files.hash) if files.is_whole(parent) else None
        with stored or nullcontext() as tokeniser:
            limit = find_limit(corpus.source.langs.to_languages(), tokeniser)
        limited[langs] = limit_tokens(corpus, *limit)
    return limited
