"""What can be known of a program without running it: its names, permissions, hooks and imports."""

import json
import subprocess
import sys
from typing import get_args

import pytest

from loopx.agents import catalog, permissions
from tests.agents import streams
from tests.agents.support import launch_in
from tests.world import ROOT


def test_every_name_is_a_program_and_only_the_hooked_ones_have_hooks():
    for name in get_args(catalog.ProgramName):
        program = catalog.load(name)
        assert (program.name, program.hooks is not None) == (name, name in get_args(catalog.HookedName))


def test_a_shell_reveals_its_host():
    assert catalog.threads_of({"CODEX_SESSION_ID": "root", "CODEX_THREAD_ID": "child"}) == ["child", "root"]
    assert catalog.threads_of({"CODEX_SESSION_ID": "root", "CODEX_THREAD_ID": "root"}) == ["root"]
    assert catalog.unnamed_thread_host({"GEMINI_CLI": "1"}) == "gemini"
    assert (catalog.threads_of({"CODEX_THREAD_ID": ""}), catalog.unnamed_thread_host({})) == ([], None)


def imported_by(code):
    code += "\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split())


def test_imports_are_paid_for_only_when_needed(tmp_path):
    ours = {name for name in imported_by("import loopx.agents.catalog") if name.startswith("loopx.")}
    assert ours == {"loopx.agents", "loopx.agents.catalog"}
    hooked = imported_by("import loopx.agents.claude, loopx.agents.codex, loopx.agents.gemini")
    assert not hooked & {"genai_prices", "psutil", "subprocess", "sqlite3", "zoneinfo"}
    stream = "".join(
        json.dumps(one) + "\n" for one in [streams.claude_message("a", 5), streams.claude_result(5, 1)]
    )
    told_its_cost = f"""
from loopx.agents import catalog, program
reader = catalog.load("claude").reader(program.Launch("", "", {{}}, "", "", "", 1))
for line in {stream.encode()}.splitlines(keepends=True):
    reader.feed("stdout", line)
    assert reader.take_events()
reader.take_events(is_last=True)"""
    assert "genai_prices" not in imported_by(told_its_cost)


CHECKS = [
    "pytest -q && ruff check .",
    "cargo publish --dry-run",
    "python -v",
    "grep 'a && b' f > out",
    "test $(id -u)",
]


@pytest.mark.parametrize(
    "line",
    [
        "pytest",
        "pytest tests/a.py -k 'x or y' 2>&1",
        "ruff check src && git diff >/dev/null",
        "grep 'a && b' f",
        "test $(id -u)",
        "loopx settle --evidence 'a > b; `c` $(d)\n# e'",
        'loopx settle --evidence "it\'s \\"done\\"; really"',
    ],
)
def test_allowed(line, tmp_path):
    assert permissions.allows(launch_in(tmp_path, allowed=CHECKS), line)


@pytest.mark.parametrize(
    "line",
    [
        *("", "pytest2", "ruff format", "cargo publish", "python x.py", "b' f", "git push", "git difftool"),
        *("pytest; rm a", "pytest\nrm a", "pytest | sh", "pytest & rm a", "FOO=1 pytest", "pytest > a"),
        *("pytest $(rm a)", "pytest `rm a`", 'pytest "$(rm a)"', "pytest \"'`rm a`'\"", "pytest <(rm a)"),
        *("pytest 'unclosed", "pytest # '\nrm a # '", "pytest $'\\'' ; rm a ; '\\'"),
    ],
)
def test_refused(line, tmp_path):
    assert not permissions.allows(launch_in(tmp_path, allowed=CHECKS), line)


def test_each_hosts_hook_payload_is_the_same_kind_of_call(tmp_path):
    rollout = tmp_path / "rollout"
    rollout.write_text(json.dumps({"payload": {"item": {"id": "call_1", "exit_code": 2}}}))
    failures = {
        "claude": lambda _: {"hook_event_name": "PostToolUseFailure", "error": "Exit code 2"},
        "codex": lambda _: {"tool_response": "no", "transcript_path": str(rollout), "tool_use_id": "call_1"},
        "gemini": lambda pid: {
            "tool_response": {"llmContent": f"Exit Code: 2\n{pid}", "returnDisplay": "no"}
        },
    }
    call = {"tool_name": "Bash", "tool_input": {"command": "curl -u me:hunter2 localhost"}}
    for name, failure in failures.items():
        read_call = catalog.hooks(name).read_call
        before, after = read_call(call), read_call(call | failure(1))
        assert (before.action, before.failed, after.failed) == (after.action, False, True)
        assert (after, after.label) == (read_call(call | failure(2)), "curl -u *** localhost")
        assert not read_call({"tool_name": "mcp__loopx__settle", "tool_input": 5}).counted


def test_a_hook_line_succeeds_when_loopx_is_gone():
    hooks = catalog.hooks("gemini")
    line = hooks.line("'/no such/loopx' hook gemini", is_windows=False)
    assert subprocess.run(line, shell=True, capture_output=True).returncode == 0
    assert "||" not in hooks.line("loopx hook gemini", is_windows=True)
