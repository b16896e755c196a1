from functools import cache

from typer.main import get_command

from memcart.cli.main import app
from memcart.cli.study import command_for
from memcart.studies.catalogue import STUDIES


@cache
def commands():
    """Every command and group, by the words that start it."""
    found = dict(_from("memcart", get_command(app)))
    return found | {f"memcart study {name}": get_command(command_for(name)) for name in STUDIES}


def _from(name, command):
    yield name, command
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _from(f"{name} {word}", subcommand)
