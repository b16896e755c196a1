"""The help and the manual against the program."""

import re
import shlex
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import pytest

import memcart
from tests.cli.commands import commands

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def shown_in(text):
    """The words of each command that stands on a line of its own."""
    for line in re.sub(r"\\\n", " ", text).splitlines():
        for part in line.split("&&"):
            if found := re.match(r"\s*(?:\.venv/bin/)?(memcart(?: .*)?)$", part):
                yield list(takewhile(">".__ne__, shlex.split(found[1], comments=True)))


def parse(words):
    """As far as its options, without running it."""
    length = max(n for n in (1, 2, 3) if " ".join(words[:n]) in commands())
    command = commands()[" ".join(words[:length])]
    assert words[length:] == [] or not (
        hasattr(command, "commands") or words[1:length] == ["study"]
    )
    command.make_context(words[0], [word for word in words[length:] if word != "--help"])


def test_every_help_has_an_example_that_parses():
    for name, command in commands().items():
        if command.add_help_option:  # The others are fairseq's own.
            examples = list(shown_in(command.help.partition("Example")[2]))
            assert any(" ".join(words).startswith(name) for words in examples), name
            for words in examples:
                parse(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    text = page.read_text()
    for block in re.findall(r"(?s)```sh\n(.*?)```", text):
        for words in shown_in(block):
            parse(words)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_main_help_lists_every_command_with_its_whole_description(capsys):
    with pytest.raises(SystemExit, match="0"):
        memcart.command("--help")
    printed = " ".join(capsys.readouterr().out.split())
    for name, command in commands()["memcart"].commands.items():
        description = " ".join(command.help.partition("\n\n")[0].split())
        assert f" {name} {description}" in printed


def test_usage_lines_mark_optional_and_repeated_arguments_once():
    usages = {
        name: " ".join(command.collect_usage_pieces(command.context_class(command)))
        for name, command in commands().items()
    }
    assert usages["memcart run"] == "[OPTIONS] [CORPUS]..."
    assert [usage for usage in usages.values() if re.search(r"\.\]\.|\[\[", usage)] == []


def test_an_option_is_a_switch_everywhere_or_nowhere():
    kinds = defaultdict(set)
    for command in commands().values():
        for option in command.params:
            if option.param_type_name == "option":
                kinds[option.opts[0]].add(option.is_flag)
    assert [flag for flag, option in kinds.items() if len(option) > 1] == []
