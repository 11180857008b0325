"""`hook`: what each event does in a bound thread, and that it does nothing anywhere else."""

import io
import json
import subprocess
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

EVENTS = {
    "claude": ("PreToolUse", "PostToolUse", "Stop"),
    "codex": ("PreToolUse", "PostToolUse", "Stop"),
    "gemini": ("BeforeTool", "AfterTool", "AfterAgent"),
}
ALL_EVENTS = ["SessionStart", "PostToolUseFailure", "PreCompact", *EVENTS["claude"], *EVENTS["gemini"]]
every_host = pytest.mark.parametrize("host", EVENTS)


def send(world, host, event, session="s", **fields):
    payload = {"hook_event_name": event, "session_id": session, "cwd": str(world.project), **fields}
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(payload).encode()))):
        output, status = world.raw("hook", host)
    assert status == 0
    return json.loads(output) if output else None


def call(world, line, host="claude", tool="Bash", **fields):
    """Make a call as a host would. Returns the reason if it is turned down."""
    before, after, _ = EVENTS[host]
    fields = {"tool_name": tool, "tool_input": {"command": line}, **fields}
    if answer := send(world, host, before, **fields):
        assert (set(answer), answer["decision"]) == ({"decision", "reason"}, "block")
        return answer["reason"]
    send(world, host, after, **{"tool_response": "output", **fields})
    return None


def stored(world):
    return b"".join(world.files().values()).decode(errors="replace")


@pytest.fixture
def bound(world):
    world.add("Write the lexer")
    world("bind-agent-thread --thread-id s")
    return world


@every_host
def test_an_unbound_thread_hears_nothing_and_changes_nothing(bound, host, capsys):
    before = bound.files()
    for event in ALL_EVENTS:
        assert send(bound, host, event, "stranger", tool_name="Bash", tool_input={"command": "ls"}) is None
    assert (bound.files(), capsys.readouterr().err) == (before, "")


def test_a_project_without_state_hears_nothing(bare, capsys):
    assert [send(bare, "claude", event) for event in ALL_EVENTS] == [None] * len(ALL_EVENTS)
    assert (bare.files(), capsys.readouterr().err) == ({}, "")


@pytest.mark.parametrize(
    ("line", "data"),
    [
        *(("hook gemini", data) for data in (b"", b"\xff{", b"[]", b"[" * 100_000, b" " * 17_000_000)),
        *((line, b"{}") for line in ("hook", "hook cursor", "hook codex --no-such-flag")),
    ],
    ids=range(8),
)
def test_bad_input_exits_0_with_nothing_for_the_host(bound, line, data):
    process = bound.popen(line, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    output, errors = process.communicate(data, timeout=60)
    assert (process.returncode, output, b"Traceback" in errors) == (0, b"", False)


def test_damaged_state_lets_the_agent_go(bound):
    bound.journal.write_bytes(bound.journal.read_bytes().replace(b"thread.bound", b"THREAD.BOUND"))
    process = bound.popen("hook gemini", stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    output, errors = process.communicate(b'{"hook_event_name": "AfterAgent", "session_id": "s"}', timeout=60)
    assert (process.returncode, output, b"damaged" in errors) == (0, b"", True)


TEXT = st.text(st.characters() | st.sampled_from("\0\ud800'\n\x1b"), max_size=12)
KEYS = st.sampled_from(["command", "file_path", "llmContent", "returnDisplay", "error"]) | TEXT
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
FIELDS = ("cwd", "tool_name", "tool_input", "tool_response", "transcript_path", "tool_use_id", "agent_id")


def test_hostile_payloads_break_nothing(bound, capsys):
    @settings(max_examples=200)
    @given(
        st.sampled_from(list(EVENTS)),
        st.sampled_from(ALL_EVENTS),
        st.just("s") | TEXT,
        st.fixed_dictionaries({}, optional=dict.fromkeys(FIELDS, JSON)),
    )
    def answers(host, event, session, fields):
        answer = send(bound, host, event, session, **fields)
        assert set(answer or ()) in (set(), {"decision", "reason"}, {"hookSpecificOutput"})
        assert capsys.readouterr().err == ""

    answers()
    assert bound("doctor")["problems"] == []


@every_host
def test_start_and_compaction_inject_the_open_turn_and_write_nothing(bound, host):
    turn, before = bound.begin()["turn"]["turn_instance_id"], bound.files()
    answer = send(bound, host, "SessionStart", source="compact")["hookSpecificOutput"]
    assert answer["hookEventName"] == "SessionStart"
    assert "Write the lexer" in answer["additionalContext"]
    assert f"loopx settle --turn-instance-id {turn}" in answer["additionalContext"]
    assert bound.files() == before


@every_host
def test_stop_is_refused_three_times_between_settled_turns(bound, host):
    bound.add("Write the parser")
    for job in ("lexer", "parser"):
        answers = [send(bound, host, EVENTS[host][2]) for _ in range(6)]
        assert [job in answer["reason"] for answer in answers[:3]] == [True] * 3
        assert answers[3:] == [None] * 3
        bound.turn()


@pytest.mark.parametrize("line", ["goal pause", "gate ask Sure? --global", "goal close"])
def test_stop_lets_go_when_the_decision_is_not_to_run(bound, line):
    bound(line)
    assert send(bound, "claude", "Stop") is None


def test_stop_leaves_a_driven_agent_to_the_driver(bound):
    bound.env["LOOPX_TURN_ID"] = bound.begin()["turn"]["turn_instance_id"]
    assert send(bound, "claude", "Stop") is None


def test_the_goal_is_found_after_the_agent_changes_directory(bound, tmp_path):
    bound("goal create Other --goal-id other")
    assert "goal g" in send(bound, "claude", "Stop", cwd=str(tmp_path))["reason"]


@every_host
@pytest.mark.parametrize("way_out", ["edit", "progress", "other work", "close"])
def test_a_loop_is_turned_down_until_something_changes(bound, host, way_out):
    assert [call(bound, "make test", host) for _ in range(3)] == [None] * 3
    reason = call(bound, "make  test", host)
    assert "make test" in reason
    if way_out == "edit":
        call(bound, "a patch", host, tool="apply_patch")
    elif way_out == "other work":
        for number in range(10):
            call(bound, f"cat {number}", host)
    else:
        bound(reason.rpartition("say what: ")[2] if way_out == "progress" else "goal close")
    assert call(bound, "make test", host) is None


@pytest.mark.parametrize("line", ["loopx status", "cd a && '/my env/loopx' status", "sleep 5"])
def test_loopxs_own_calls_and_waits_are_never_a_loop(bound, line):
    assert [call(bound, line) for _ in range(5)] == [None] * 5


def test_subagents_that_read_the_same_file_are_no_loop(bound):
    assert [call(bound, "cat a", agent_id=name) for name in "abcde"] == [None] * 5


def test_output_and_file_contents_are_never_stored(bound):
    call(bound, "cat > notes <<END\nmy diary\nEND", tool_response={"stdout": "my output"})
    write = {"file_path": "letter.txt", "content": "my letter"}
    send(bound, "claude", "PostToolUseFailure", tool_name="Write", tool_input=write, error="my error")
    assert "cat > notes" in stored(bound)
    assert "letter.txt" in stored(bound)
    assert "my " not in stored(bound)


@pytest.mark.parametrize(
    "line",
    [
        "curl -H 'Authorization: Bearer {}' x",
        "curl -H 'Authorization: token {}' x",
        "curl -H 'Cookie: a=b; sid={}' x",
        'curl -H "X-Api-Key: {}" x',
        "curl -u ann:{} x",
        "curl 'https://x/?access_token={}&a=b'",
        'curl -d \'{{"password": "two {}"}}\' x',
        "git clone https://ann:a/{}@x/r",
        "git clone https://ann:{}" + "-" * 500 + "@x/r",
        "export DB_PW='two {}'",
        "mysql -uroot -p{} db",
        "deploy --api-key {}",
        "aws configure set aws_secret_access_key {}",
        "echo {} | docker login --password-stdin",
        "use ghp_{}",
        "use 0123456789abcdef{}",
    ],
)
def test_credentials_are_masked(bound, line):
    reasons = [call(bound, line.format("opensesame")) for _ in range(4)]
    assert line.split()[0] in reasons[-1]
    assert "opensesame" not in reasons[-1] + stored(bound)


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID"])
def test_a_bound_thread_has_an_agents_authority_but_may_relay(bound, variable):
    assert bound.attempt("goal set --max-turns 999", **{variable: "s"}).code == "permission_denied"
    bound("goal set --max-turns 999 --as-owner", **{variable: "s"})
