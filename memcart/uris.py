"""Keep the secrets that a URI may hold out of files and messages."""

import os
import re
from urllib.parse import unquote

PathLike = str | os.PathLike[str]
"""A path or URI as the user gives it."""

_HIDDEN = "***"
_HOST_AND_PATH = re.compile(r"([\w.-]*|\[[\da-fA-F:.]+\])(:\d+)?(/[^?#;&]*)?(?=$|[?#;&])")
_URI = re.compile(r"\b[a-zA-Z][\w+.-]*://\S+")


def safe_uri(uri: str) -> str:
    """Keep only the scheme, host, port and path, and only where they can be told apart."""
    scheme, separator, rest = uri.partition("://")
    if not separator:
        return re.sub(r".*@", f"{_HIDDEN}@", re.sub(r"[?&;].*", "", uri))
    user, at, place = ("", "", rest) if rest.startswith("/") else rest.rpartition("@")
    found = _HOST_AND_PATH.match(place)
    if found is None or re.search("[?#;&]", user):  # The last @ may then lie within a query.
        return f"{scheme}://{_HIDDEN}"
    query = f"?{_HIDDEN}" if found.end() < len(place) else ""
    return f"{scheme}://{_HIDDEN + at if at else ''}{found[0]}{query}"


def has_credentials(uri: str) -> bool:
    """Tell whether an object store's URI has a user, a password or a query."""
    rest = uri.partition("://")[2]
    return re.match(r"[^/]*@|[^/]*:.*@|.*\?.*=", rest, re.DOTALL) is not None


def hide_credentials(text: str) -> str:
    """Hide the user and the password of whatever looks like a URI, also with one slash only."""
    return re.sub(r"(\w:/{1,2})(?:[^/\s]*:\S*|[^/\s]+)@", rf"\1{_HIDDEN}@", text)


def hide_secrets(text: str, uri: str) -> str:
    """Remove the secrets of `uri` from a library's message, which may quote any piece of it."""
    text = _URI.sub(lambda found: safe_uri(found[0]), text.replace(uri, safe_uri(uri)))
    secrets = _words(uri) - _words(safe_uri(uri))
    return re.sub(r"[^\W_]+", lambda word: _HIDDEN if word[0].lower() in secrets else word[0], text)


def _words(uri: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", f"{uri} {unquote(uri)}".lower()))
