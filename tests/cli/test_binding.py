"""The direct binding and typer read a command line alike, and start-up stays lean."""

import json
import shlex
import subprocess
import sys
from functools import cache

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from loopx.cli import app
from loopx.cli.views import help_screen
from loopx.errors import LoopxError
from loopx.runtime import catalog
from loopx.runtime.binding import COMMON, bind
from loopx.runtime.signature import REQUIRED, parameters
from tests.world import LOOPX

VALUES = st.sampled_from(["x", "", "two words", "-1", "a=b", "-", "done", "中文", "todo", "- dash"])
CALLS = []


@cache
def typer_command():
    return typer.main.get_command(app.build(CALLS))


def by_typer(argv):
    CALLS.clear()
    try:
        typer_command()(argv, prog_name="loopx", standalone_mode=False)
    except typer.TyperException:
        return None
    return CALLS[-1]


@st.composite
def command_lines(draw):
    name = draw(st.sampled_from(list(catalog.COMMANDS)))
    before, after = [], []
    for one in [*parameters(catalog.load(name)), *COMMON]:
        for _ in range(
            draw(
                st.sampled_from(
                    [1, 1, 1, 1, 0] if one.default is REQUIRED else [0, 0, 1, 1 + bool(one.repeats)]
                )
            )
        ):
            value = draw(VALUES)
            forms = [[one.flag, value], [f"{one.flag}={value}"]]
            words = (
                [value]
                if one.positional
                else [one.flag]
                if one.kind is bool
                else draw(st.sampled_from(forms))
            )
            (before if one in COMMON and draw(st.booleans()) else after).append(words)
    after += draw(
        st.sampled_from([[], [], [], [], [["--"]], [["stray"]], [["--no-such"]], [["--dry-run=1"]]])
    )
    return [word for words in (*before, name.split(), *draw(st.permutations(after))) for word in words]


@settings(max_examples=600)
@given(command_lines())
def test_both_bindings_agree(argv):
    assert bind(argv) == by_typer(argv)


@pytest.mark.parametrize("name", catalog.COMMANDS)
def test_every_command_has_help_and_an_example_that_binds(bare, name):
    summary, example = help_screen.describe(catalog.load(name))
    assert summary.endswith(".")
    assert bind(shlex.split(example)[1:]).name == name
    assert all(one.help.endswith(".") for one in parameters(catalog.load(name)))


def test_help_shows_the_example(bare):
    output, status = bare.raw("quota should-run --help", COLUMNS="120")
    assert status == 0
    assert "Example: loopx quota should-run --begin-turn" in output


@pytest.mark.parametrize(
    "line", ["settle --outcome done --evidence --no-follow-up", "todo add x --verify a --verify b"]
)
def test_nothing_is_swallowed(line):
    with pytest.raises(LoopxError, match=r"no value before|given twice"):
        bind(line.split())


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("quota should-run", {"filelock", "subprocess", "platformdirs", "inspect", "orjson"}),
        ("status", {"filelock"}),
        ("quota should-run --begin-turn", set()),
        ("todo add Work", {"markdown_it"}),
    ],
)
def test_the_json_path_imports_neither_typer_nor_rich(world, line, unwanted):
    argv = [sys.executable, "-X", "importtime", "-m", "loopx", *line.split()]
    done = subprocess.run(argv, cwd=world.project, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert json.loads(done.stdout)["ok"]
    assert "loopx.json_bytes" in imported
    assert not imported & {"typer", "rich", "pydantic", "psycopg", "mcp", "apprise", *unwanted}


@pytest.mark.parametrize(
    ("typed", "offered"), [("loopx qu", "quota"), ("loopx settle --outcome bl", "blocked")]
)
def test_completion(bare, typed, offered):
    words = {
        "_LOOPX_COMPLETE": "complete_bash",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(len(typed.split()) - 1),
    }
    assert subprocess.check_output(LOOPX, env=bare.environment(**words), text=True).split() == [offered]
