"""The types bear weight: slips fail the type check, results are as declared, and words match their tables."""

import pkgutil
import subprocess
import sys
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, Literal, TypedDict, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from loopx.control_plane import shapes
from loopx.control_plane.model import outcomes, reasons, records, vocabulary
from loopx.control_plane.packet.scheduler import BACKOFF_MINUTES
from loopx.control_plane.transitions.subjects.kinds import KINDS
from loopx.runtime import catalog, goal_options, results
from loopx.runtime.results.journal import HistoryEvent
from loopx.runtime.signature import options_in
from tests import every_command
from tests.packets import TABLE as DOCUMENTED
from tests.world import ROOT

PROGRAM = """\
from loopx.commands import Context, quota
from loopx.control_plane.model.state import State
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.shapes import Packet


def use(state: State) -> None:
    packet = quota.should_run(Context())
"""
# Each line as it should be, and the slip of the pen that breaks it.
SLIPS = [
    ('print(state.goal.status == "closed")', "closed", "clsoed"),
    ('Verdict("budget_exhausted", "why")', "exhausted", "exausted"),
    ('state.add("stalls")', "stalls", "stals"),
    ('state.guard("todo-1")._replace(cancels=1)', "cancels", "cancles"),
    ('_: Packet = {**packet, "should_run": True}', '"should_run": True', '"shuold_run": "yes"'),
    ('print(packet["scheduler_hint"])', "scheduler", "schedular"),
]


def test_slips_fail_the_type_check_and_the_right_lines_pass(tmp_path):
    right, wrong = [line for line, *_ in SLIPS], [line.replace(*slip) for line, *slip in SLIPS]
    for name, lines in (("right", right), ("wrong", wrong)):
        (tmp_path / f"{name}.py").write_text(PROGRAM + "".join(f"    {line}\n" for line in lines))
    argv = [sys.executable, "-m", "mypy", tmp_path / "right.py", tmp_path / "wrong.py"]
    output = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout
    failed = {
        line.split(": error:")[0].rpartition("/")[2] for line in output.splitlines() if ": error:" in line
    }
    first = PROGRAM.count("\n") + 1
    assert failed == {f"wrong.py:{first + number}" for number in range(len(SLIPS))}, output


def result_type(name):
    """Commands import their result's type for the type checker only, so its name is resolved here."""
    names = dict(vars(shapes))
    for module in pkgutil.iter_modules(results.__path__, f"{results.__name__}."):
        names |= vars(import_module(module.name))
    return get_type_hints(catalog.load(name), localns=names)["return"]


def misfits(value, hint, place="result"):
    """Where a JSON value is not of a type."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return min((misfits(value, member, place) for member in arguments), key=len)
    if is_typeddict(hint) and isinstance(value, dict):
        fields = get_type_hints(hint)
        found = [f"{place} lacks {key}" for key in hint.__required_keys__ - value.keys()]
        if hint is not HistoryEvent:  # its other keys depend on the event
            found += [f"{place} has {key}" for key in value.keys() - fields.keys()]
        pairs = [(value[key], fields[key], f"{place}.{key}") for key in value.keys() & fields.keys()]
    elif origin is list and isinstance(value, list):
        found, pairs = [], [(item, arguments[0], f"{place}[]") for item in value]
    elif origin is dict and isinstance(value, dict):
        found, pairs = (
            [],
            [(*pair, place) for item in value.items() for pair in zip(item, arguments, strict=True)],
        )
    else:
        return [] if is_scalar_of(value, hint) else [f"{place} is {value!r}, not {hint}"]
    return found + [misfit for pair in pairs for misfit in misfits(*pair)]


def is_scalar_of(value, hint):
    if get_origin(hint) is Literal:
        return value in get_args(hint)
    kinds = {float: (float, int), None: (NoneType,)}.get(hint, (hint,))
    return hint in (Any, object) or type(value) in kinds


def test_the_matcher_finds_each_kind_of_misfit():
    class Row(TypedDict):
        name: str
        priority: Literal["P0"]
        after: list[str]
        absent: int

    assert len(misfits({"name": 1, "priority": "P9", "after": [None], "extra": 0}, Row)) == 5


@pytest.mark.parametrize("name", catalog.COMMANDS)
def test_every_result_is_a_typed_dict(name):
    hint = result_type(name)
    assert all(is_typeddict(member) for member in get_args(hint) or [hint])


@pytest.mark.parametrize("name", every_command.SELF_CONTAINED)
def test_every_result_is_as_declared(world, name):
    every_command.fill(world)
    line = every_command.example(world, name)
    preview = world(line, "--dry-run")
    assert preview.pop("dry_run")
    assert misfits(preview, result_type(name)) == []
    assert misfits(world(line), result_type(name)) == []


@pytest.mark.parametrize(
    ("name", "before", "line"),
    [
        ("settle", ["todo update todo-3 --verify false"], "--outcome done"),
        ("settle", ["gate ask Now? --blocks todo-3"], "--outcome done --no-follow-up"),
        ("settle", [], "--outcome no-progress"),
        ("settle", [], "--outcome done --agent-id nobody"),
        ("quota should-run", ["settle --outcome done"], "--turn-instance-id turn-1 --codex-app"),
        ("quota should-run", [], "--agent-id bob --begin-turn"),
        ("quota should-run", ["goal set --max-turns 0"], "--agent-id bob"),
        ("monitor poll", ["monitor add Clock --probe date"], "monitor-2"),
        ("task-lease acquire", [], "todo-3 --agent-id bob"),
        ("explain", [], "--turn-instance-id turn-1"),
        ("todo show", ["settle --outcome blocked --question Why?", "gate answer gate-2 --approve"], "todo-3"),
        ("gate list", ["gate answer gate-1 --approve"], "--all"),
        ("history", [], "--limit 100"),
        ("evidence", [], ""),
        ("todo list", [], "--status all"),
        ("schema", [], ""),
    ],
)
def test_so_are_refusals_and_the_rarer_forms(world, name, before, line):
    every_command.fill(world)
    for step in before:
        world(step)
    assert misfits(world.attempt(f"{name} {line}"), result_type(name)) == []


def test_reason_codes_are_their_table_and_the_manuals():
    assert list(get_args(reasons.ReasonCode)) == list(reasons.TABLE) == [*DOCUMENTED, "todo_unavailable"]


@pytest.mark.parametrize(
    ("words", "column"),
    [
        (reasons.DecisionWord, "decision"),
        (reasons.Action, "effective_action"),
        (reasons.GoalState, "state"),
        (reasons.Cadence, "cadence"),
        (reasons.Lane, "lane"),
        (reasons.Program, "program"),
    ],
)
def test_each_word_of_a_column_is_used(words, column):
    assert set(get_args(words)) == {getattr(row, column) for row in reasons.TABLE.values()}


def test_every_cadence_that_wakes_has_a_ladder():
    assert set(get_args(reasons.Cadence)) == {*BACKOFF_MINUTES, "stopped"}


def test_outcomes_are_their_table_and_have_distinct_marks():
    assert set(get_args(outcomes.Outcome)) == set(outcomes.OUTCOMES)
    marks = [outcomes.STALL_MARK, *(row.mark for row in outcomes.OUTCOMES.values())]
    assert len(set(marks)) == len(marks) == len("".join(marks))


def test_subject_kinds_are_their_implementations():
    assert sorted(get_args(vocabulary.SubjectKind)) == sorted(kind.name for kind in KINDS)


def test_counters_are_whole_totals():
    types = get_type_hints(records.Totals)
    assert {types.get(name) for name in get_args(records.Counter)} == {int}


def test_each_goal_setting_is_stored_and_shown_and_each_limit_can_be_set(world):
    settings, shown = set(options_in(goal_options.GoalSettings)), world("goal show")["goal"]
    assert settings <= set(records.Goal._fields) & set(shown)
    limits = {name for name in records.Goal._fields if name.startswith("max_") or name.endswith("_limit")}
    assert limits <= settings
