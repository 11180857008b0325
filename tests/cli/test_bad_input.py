"""Bad input gets one typed error and no traceback, and leaves the state as it was."""

import os
import resource
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopx.cli.views import help_screen
from loopx.commands import Context, LoopxError, todo
from loopx.runtime import catalog
from loopx.runtime.binding import COMMON
from loopx.runtime.signature import parameters
from tests.packets import validator

HOSTILE = [
    *[
        "",
        " ",
        "\0",
        "a\nb",
        "\x1b[2J",
        "\udcff",
        "中文🙂",
        "[bold]x",
        "%s{0}",
        "../x",
        "/",
        ".",
        "none",
        "-",
        "@plan",
    ],
    *[
        "nan",
        "-inf",
        "1e999",
        "1e-999",
        "-1",
        "0",
        "1.5",
        str(2**64),
        "9" * 5000,
        "x" * 70_000,
        "[" * 5000,
        "٣",
    ],
    *[
        "0001-01-01T00:00+14:00",
        "9999-12-31T23:59-14:00",
        "2030-01-01",
        "0s",
        "99999999999d",
        "3650d",
        '"\\ud800"',
    ],
]
# These start agents or servers, read stdin, or take a minute; tests/hosts gives them hostile input.
LEFT_OUT = {"run", "mcp", "hook", "demo", "plan draft"}
# Hostile text must not be run by a shell, nor name a place outside the test's folder.
SHELL_LINES, PLACES = {"verify", "probe"}, {"state_dir", "output", "file", "html"}
NAMES = [name for name in catalog.COMMANDS if name not in LEFT_OUT]


@pytest.fixture
def busy(world):
    world.add("Work")
    world.add("More")
    world("gate ask May? --blocks todo-2")
    world("monitor add CI --cadence 1d --watch-only")
    world("monitor poll monitor-1 --result red")
    world.ask("--turn-instance-id turn-1")
    return world


def try_value(world, name, parameter, value):
    if (parameter.name in PLACES and ("/" in value or ".." in value)) or parameter.name == "format":
        return
    line = shlex.split(help_screen.describe(catalog.load(name))[1])[1:]
    if parameter.positional:
        index = len(name.split()) + [one.name for one in parameters(catalog.load(name))].index(parameter.name)
        line = (
            [*line[:index], *line[index + 1 :], "--", value]
            if value[:1] == "-"
            else [*line[:index], value, *line[index + 1 :]]
        )
    else:
        if parameter.flag in line:
            del line[line.index(parameter.flag) : line.index(parameter.flag) + 2]
        line.append(f"{parameter.flag}={value}")
    before = world.journal.read_bytes()
    reply = world.attempt("", *["--dry-run"] * (parameter.name in SHELL_LINES), *line)
    if not reply["ok"]:
        validator("error").validate(reply)
        assert reply["error"]["hint"]
        assert len(reply["error"]["message"]) <= 4000
        is_recorded = "receipts" in reply or reply.code == "validation_failed"  # a failed check is evidence
        assert is_recorded or world.journal.read_bytes() == before


def valued(name):
    return [one for one in parameters(catalog.load(name)) if one.kind is not bool]


@pytest.mark.parametrize("name", [name for name in NAMES if valued(name)])
def test_hostile_values_for_every_argument(busy, name):
    for parameter in valued(name):
        for value in HOSTILE:
            if not (parameter.positional and value[:1] == "-"):
                try_value(busy, name, parameter, value)
    for line in ("quota should-run --goal-id g --codex-app", "status", "doctor", "replay --goal-id g"):
        busy(line)


@pytest.mark.parametrize("name", ["todo add", "init"])
def test_hostile_values_for_the_common_options(busy, name):
    for parameter in (one for one in COMMON if one.kind is not bool):
        for value in HOSTILE:
            try_value(busy, name, parameter, value)


@pytest.mark.soak
def test_generated_values(busy):
    @settings(max_examples=20_000 if os.environ.get("LOOPX_TEST_SOAK") else 200)
    @given(st.data())
    def check(data):
        name = data.draw(
            st.sampled_from(
                [name for name in NAMES if valued(name) and "goal" not in name and name != "init"]
            )
        )
        parameter = data.draw(st.sampled_from(valued(name)))
        value = data.draw(
            st.text() | st.floats().map(str) | st.integers().map(str) | st.datetimes().map("{}Z".format)
        )
        if not (parameter.positional and value[:1] == "-"):
            try_value(busy, name, parameter, value)

    check()
    busy("doctor")


@pytest.mark.parametrize(
    ("line", "status", "code"),
    [
        ("quota should-run --goal-id typo", 1, "goal_not_found"),
        ("todo add Work --goal-id typo", 1, "goal_not_found"),
        ("quota should-run --agent-id ''", 2, "usage"),
        ("goal set --compute nan", 2, "usage"),
        ("goal set --max-trns 5", 2, "usage"),
        ("todo add Work --prority P0", 2, "usage"),
        ("todo add Work --not-before 2030-01-01T09:00", 2, "usage"),
        ("todo add caf\udce9", 2, "usage"),
        ("todo add Work --format yaml", 2, "usage"),
        ("todo", 2, "usage"),
        ("settle --outcome blocked", 2, "usage"),
        ("todo import missing.md", 1, "storage_error"),
    ],
)
def test_one_typed_error_from_a_real_process(world, line, status, code):
    before = world.files()
    process = world.popen(line, stderr=subprocess.PIPE)
    reply = world.collect(process)
    assert (reply.status, reply.code, world.files()) == (status, code, before)
    assert [path.name for path in world.journal.parent.parent.glob("[!.]*")] == ["g"]


def test_input_past_a_limit_is_refused_under_a_memory_and_time_cap(world):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (512 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    with open(world.project / "huge.md", "wb") as file:
        file.truncate(8 * 2**30)
    (world.project / "many.md").write_text("- [ ] x\n" * 2_000_000)
    (world.project / "many.jsonl").write_text(
        "".join(f'{{"id":"b-{n}","title":"x"}}\n' for n in range(1_000_000))
    )
    for line in (
        "todo import huge.md",
        "todo import many.md",
        "todo import many.jsonl",
        f"todo add {'x' * 16_385}",
        f"settle --outcome done --evidence {'x' * 65_537}",
    ):
        assert world.spawn(line, preexec_fn=cap).code == "limit_exceeded", line[:30]
    assert world.spawn("episode set deep", "[" * 33 + "]" * 33, preexec_fn=cap).code == "usage"


def test_the_limit_on_open_todos(world, monkeypatch):
    monkeypatch.setattr("loopx.control_plane.transitions.todos.MAX_OPEN_TODOS", 1)
    world.add("One")
    assert world.attempt("todo add Two").code == "limit_exceeded"


def test_the_python_api_checks_its_arguments_too(world):
    ctx = Context(cwd=world.project)
    for options in ({"priority": "P9"}, {"after": "todo-1"}, {"claimed_by": 7}, {"verify": "\ud800"}):
        with pytest.raises(LoopxError) as refusal:
            todo.add(ctx, "Work", **options)
        assert refusal.value.code == "usage"


@pytest.mark.parametrize("line", ["quota should-run", "status --format text", "--help", "nonsense"])
def test_a_closed_pipe_is_quiet(world, line):
    reader, writer = os.pipe()
    os.close(reader)
    process = world.popen(line, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert process.communicate()[1] == b""


def test_the_time_zone_changes_nothing(world):
    world.add("Later", "--not-before 2030-01-01T09:07+09:00")
    zones = ("UTC", "Asia/Kathmandu", "America/St_Johns")
    packets = [world.spawn("quota should-run --codex-app", env={"TZ": zone}) for zone in zones]
    assert packets[0] == packets[1] == packets[2]
    assert packets[0]["scheduler_hint"]["next_wake_at"] == "2030-01-01T00:07:00Z"
