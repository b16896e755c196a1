"""The handling of arguments, errors and progress that all public functions share."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from memcart.errors import InputError, RunError
from memcart.progress import RichDisplay
from memcart.uris import PathLike

if TYPE_CHECKING:
    from memcart.config import Overrides, Settings

P = ParamSpec("P")
T = TypeVar("T")

Corpus = PathLike | Sequence[PathLike] | Any
SettingsMapping = Mapping[str, Any] | None

_FLAG = r"(?<![^\s(])--(?P<no>no-)?(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/=-])"
_QUOTATION = r"(?<!\w)'[^']*'|\"[^\"]*\""
_rephrase: ContextVar[Callable[[str], str]] = ContextVar("rephrase", default=str)


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function's errors and warnings name its arguments, and not command-line flags.

    Messages are written with flags. The command line calls the undecorated `__wrapped__`.
    """

    def iterate(items: Iterator[Any], rephrase: Callable[[str], str]) -> Iterator[Any]:
        with _rephrasing_errors(rephrase):
            yield from items

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        rephrase = partial(_replace_flags, function, [*args, *kwargs.values()])
        token = _rephrase.set(rephrase)
        try:
            with _rephrasing_errors(rephrase):
                result = function(*args, **kwargs)
        finally:
            _rephrase.reset(token)
        return cast(T, iterate(result, rephrase)) if isinstance(result, Iterator) else result

    return call


def open_display(progress: bool) -> RichDisplay:
    return RichDisplay(quiet=not progress, rephrase=_rephrase.get())


def collect_overrides(
    config: PathLike | None = None,
    settings: SettingsMapping = None,
    progress: bool = True,
    **arguments: Any,
) -> "Overrides":
    """Combine a file of settings, the arguments and `settings`. Each overrides those before it."""
    from memcart.config import from_arguments, from_file, from_mapping

    from_config = {} if config is None else from_file(Path(config))
    return from_config | from_arguments("--{}", **arguments) | from_mapping(settings or {}, "--set")


def parse_settings(folder: PathLike, settings: SettingsMapping, **arguments: Any) -> "Settings":
    """Validate the settings of an analysis of the run in `folder`."""
    from memcart.config import parse_analysis_settings

    return parse_analysis_settings(folder, collect_overrides(settings=settings, **arguments))


@contextmanager
def _rephrasing_errors(rephrase: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        error.args = (rephrase(str(error)),)
        raise


def _replace_flags(function: Callable[..., Any], values: list[Any], message: str) -> str:
    """Replace each flag in `message` by the argument or setting that does the same in Python.

    Quotations, the `values` of the user's arguments and fairseq's own flags stay as they are.
    """
    if "--" not in message or "fairseq.flags" in message:
        return message
    from memcart.config import Settings

    parameters = signature(function).parameters

    def replace(match: re.Match[str]) -> str:
        if not match["name"]:
            return match[0]
        name, is_on = match["name"].replace("-", "_"), not match["no"]
        name = {"set": "settings", "corpus": "test" if "test" in parameters else name}.get(
            name, name
        )
        setting = Settings.__dataclass_fields__.get(name)
        kind = parameters[name].annotation if name in parameters else setting and setting.type
        is_switch = kind in (bool, bool | None) or not is_on
        # A study's options are its own, and the others take those of a run.
        if name in parameters or ("options" in parameters and (setting or "data" in parameters)):
            return f"`{name}={is_on}`" if is_switch else f"`{name}`"
        if setting and "settings" in parameters:
            return f'`settings={{"{name}": {is_on}}}`' if is_switch else f"the setting `{name}`"
        return match[0]

    given = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
    texts = {os.fspath(item) for item in given if isinstance(item, str | os.PathLike)}
    kept = [re.escape(text) for text in texts if "--" in text and text in message]
    return re.sub("|".join([*kept, _QUOTATION, _FLAG]), replace, message)
