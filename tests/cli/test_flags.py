"""The quick parser against click, which is the reference."""

import random

import click

from treadle.cli.flags import FLAGS, parse_plain
from treadle.cli.root import treadle

WORDS = (
    *("fix it", "- a list", "", "-", "--", "undo", "a=b", "Bash(ls *)", "Read", "é\udcff"),
    *("1", "0", "-1", "2.5", "1e3", "nan", "inf", " 7 ", "1_0", "plan", "PLAN", "json", "low"),
    *("-p", "-c", "-pc", "-r", "-w", "-h", "--help", "--version", "--mod", "--max-turns"),
)


def command_line(chance):
    args = []
    for _ in range(chance.randrange(5)):
        flag = chance.choice(FLAGS)
        name = chance.choice(flag.names)
        value = chance.choice(WORDS if isinstance(flag.kind, str) else flag.kind + WORDS[:2])
        forms = ([name], [name, value], [name, value], [f"{name}={value}"], [value])
        args += chance.choice(forms)
    return args


def test_whatever_is_parsed_without_click_is_parsed_as_click_would():
    chance = random.Random(1)
    taken = 0
    for args in (command_line(chance) for _ in range(1500)):
        if plain := parse_plain(list(args)):
            taken += 1
            context = click.Context(treadle, **treadle.context_settings)
            treadle.parse_args(context, list(args))
            assert plain == (context.meta["prompt"], context.params), args
    assert 500 < taken < 1400


def test_an_ordinary_command_line_needs_no_click():
    prompt, values = parse_plain(["-p", "fix", "--max-turns", "3", "it", "--deny=a", "--deny", "b"])
    assert (prompt, values["max_rounds"], values["deny"]) == ("fix it", 3, ("a", "b"))
