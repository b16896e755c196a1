"""The handling of arguments, errors and progress that all public functions share."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from inspect import Parameter, signature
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

_FLAG = re.compile(r"(?<![\w'\"=-])--(no-)?([a-z]+(?:-[a-z]+)*)\b( [\w.]+=\w+)?")
_rephrase: ContextVar[Callable[[str], str]] = ContextVar("rephrase", default=str)


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function's errors and warnings name its arguments, and not command-line flags.

    Messages are written with flags. The command line calls the undecorated `__wrapped__`.
    """
    rephrase = partial(_replace_flags, signature(function).parameters)

    def iterate(items: Iterator[Any]) -> Iterator[Any]:
        with _rephrasing_errors(rephrase):
            yield from items

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _rephrase.set(rephrase)
        try:
            with _rephrasing_errors(rephrase):
                result = function(*args, **kwargs)
        finally:
            _rephrase.reset(token)
        return cast(T, iterate(result)) if isinstance(result, Iterator) else result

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


def _replace_flags(parameters: Mapping[str, Parameter], message: str) -> str:
    """Replace each flag in `message` by the argument or setting that does the same in Python."""
    takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())

    def replace(match: re.Match[str]) -> str:
        from memcart.config import Settings

        name, is_on, rest = match[2].replace("-", "_"), not match[1], match[3] or ""
        setting = Settings.__dataclass_fields__.get(name)
        kind = parameters[name].annotation if name in parameters else setting and setting.type
        is_switch = kind in (bool, bool | None) or not is_on
        if name == "set":
            return f"the setting{rest}" if rest else "settings"
        if name in parameters or takes_any:
            return (f"{name}={is_on}" if is_switch else name) + rest
        if setting and "settings" in parameters:
            return (
                f'settings={{"{name}": {is_on}}}' if is_switch else f'settings["{name}"]'
            ) + rest
        return match[0]

    return _FLAG.sub(replace, re.sub(r"^--([a-z-]+): (?=(\w+) )", _drop_repeated_name, message))


def _drop_repeated_name(match: re.Match[str]) -> str:
    return "" if match[1].replace("-", "_") == match[2] else match[0]
