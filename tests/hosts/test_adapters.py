"""How each host is started, and what is read from its output."""

import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopx.hosts.adapters import ADAPTERS, Launch, read
from tests.hosts.support import claude_result


def codex(*events):
    warning = {"type": "item.completed", "item": {"type": "error", "message": "rate limit is near"}}
    return "\n".join(map(json.dumps, [warning, {"type": "turn.started"}, *events]))


def codex_failure(message, *before):
    return codex(*before, {"type": "turn.failed", "error": {"message": message}})


def gemini_error(code, message):
    return "Retrying...\n" + json.dumps({"error": {"code": code, "message": message}}, indent=2)


def said(text):
    return {"type": "item.completed", "item": {"type": "agent_message", "text": text}}


def test_claudes_tokens_take_in_the_cache_and_every_model():
    main = {
        "inputTokens": 1,
        "outputTokens": 20,
        "cacheReadInputTokens": 300,
        "cacheCreationInputTokens": 4000,
    }
    result = json.loads(claude_result("bye", tokens=1, cost=0.5))
    result["modelUsage"] = {"main": main, "side": {"inputTokens": 50000}}
    assert read("claude", 0, f"a warning\n{json.dumps(result)}\n")[:4] == (54321, 0.5, "bye", None)


def test_codexs_cached_tokens_are_not_counted_twice():
    used = {"input_tokens": 900, "cached_input_tokens": 800, "output_tokens": 9}
    output = codex(said("first"), said("bye"), {"type": "turn.completed", "usage": used})
    assert read("codex", 0, output)[:4] == (909, None, "bye", None)


def test_geminis_tokens_take_in_every_model():
    models = {"main": {"tokens": {"total": 700, "cached": 5}}, "router": {"tokens": {"total": 7}}}
    output = json.dumps({"response": "bye", "stats": {"models": models}}, indent=2)
    assert read("gemini", 0, output)[:4] == (707, None, "bye", None)


@pytest.mark.parametrize(
    ("host", "output", "trouble"),
    [
        ("claude", claude_result("I fixed the rate limit and the API key", tokens=5), None),
        ("claude", claude_result("Too many requests for this API key", status=429), "rate_limit"),
        ("claude", claude_result("Overloaded", status=529), "rate_limit"),
        ("claude", claude_result("Credit balance is too low", status=400), "rate_limit"),
        ("claude", claude_result("Unable to connect to API", failed=True), "rate_limit"),
        ("claude", claude_result("Refused", status=401), "login"),
        ("claude", claude_result("Not logged in", failed=True), "login"),
        ("claude", claude_result("No such model", status=404), "setup"),
        ("claude", claude_result("Prompt is too long", tokens=9, status=400), None),
        ("codex", codex_failure("gave up, last status: 429"), "rate_limit"),
        ("codex", codex_failure("You’ve hit your usage limit."), "rate_limit"),
        ("codex", codex_failure("Quota exceeded."), "rate_limit"),
        ("codex", codex_failure("unexpected status 401"), "login"),
        ("codex", codex_failure("Missing environment variable: `K`."), "login"),
        ("codex", codex_failure("unexpected status 404"), "setup"),
        ("codex", codex_failure("out of room", said("working")), None),
        ("codex", "Not inside a trusted directory", "setup"),
        ("gemini", gemini_error(429, "Wait"), "rate_limit"),
        ("gemini", gemini_error(400, "API key not valid"), "login"),
        ("gemini", gemini_error(41, "No credentials"), "login"),
        ("gemini", gemini_error(55, "Untrusted folder"), "setup"),
        ("gemini", gemini_error(53, "Too many turns"), None),
        (None, "429 rate limit; not logged in", None),
    ],
)
def test_errors_are_told_apart(host, output, trouble):
    assert read(host, 1, output).trouble == trouble


@pytest.mark.parametrize(("clock", "hour"), [("12:07 AM", 0), ("12:07 PM", 12), ("11:07 PM", 23)])
def test_codexs_reset_time_is_todays(clock, hour):
    before = datetime.now().date()
    moment = datetime.fromtimestamp(
        read("codex", 1, codex_failure(f"usage limit; try again at {clock}.")).retry_at
    )
    assert (moment.hour, moment.minute) == (hour, 7)
    assert before <= moment.date() <= datetime.now().date()


KEYS = (
    "total_cost_usd usage modelUsage result is_error type item error message stats models tokens total code"
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
JSON = st.recursive(
    LEAVES | st.sampled_from(["turn.completed", "turn.failed"]),
    lambda inner: st.dictionaries(st.sampled_from(KEYS.split()), inner) | st.lists(inner),
    max_leaves=12,
)


@given(st.sampled_from(list(ADAPTERS)), st.lists(JSON, max_size=3))
def test_any_output_gives_a_reading_that_can_be_stored(host, objects):
    reading = read(host, 0, "\n".join(map(json.dumps, objects)))
    assert reading.tokens is None or (type(reading.tokens) is int and 0 <= reading.tokens < 2**63)
    assert reading.cost_usd is None or 0 <= reading.cost_usd < 2**63
    assert len(reading.text.encode()) <= 8000


@pytest.mark.parametrize("tokens", [1.5, -1, 2**70, float("nan"), "7"])
def test_a_senseless_count_is_dropped(tokens):
    assert read("claude", 0, claude_result(tokens=tokens)).tokens is None


@pytest.mark.parametrize("host", ADAPTERS)
@pytest.mark.parametrize("launch", [Launch([], None, None), Launch([], "/state", 2)])
def test_no_host_is_started_with_a_bypass(host, launch):
    adapter = ADAPTERS[host]
    words = " ".join([*adapter.arguments(launch), *adapter.environment]).lower()
    assert not [word for word in ("danger", "bypass", "skip", "trust", "yolo", " -y") if word in words]


@pytest.mark.parametrize(
    ("host", "theirs", "ours"),
    [("codex", "--sandbox=read-only", "workspace-write"), ("gemini", "--approval-mode=plan", "auto_edit")],
)
def test_the_users_choice_replaces_the_default(host, theirs, ours):
    assert ours in ADAPTERS[host].arguments(Launch([], None, None))
    assert ours not in ADAPTERS[host].arguments(Launch([theirs], None, None))
