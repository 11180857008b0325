"""Each program's reader, fed small streams in its shape, and then streams with random damage."""

import json
import os
import random
import time
from datetime import UTC, datetime

import pytest

from loopx.agents import catalog, transcript
from loopx.agents.events import Refused, Said, SessionUsage, ToolCall
from loopx.agents.prices import Price
from loopx.episode import Episode
from tests.agents import streams as make
from tests.agents.support import launch_in, of_kind

SECRET = "correct-horse-battery"


@pytest.fixture
def launch(tmp_path):
    return launch_in(tmp_path, environment={"HOME": str(tmp_path), "MY_API_KEY": SECRET})


def read(name, launch, stream, exit_code=0, piece_bytes=7000):
    """Returns the reader, its events and its result."""
    reader, events = catalog.load(name).reader(launch), []
    data = "\n".join(one if isinstance(one, str) else json.dumps(one) for one in stream).encode()
    for start in [*range(0, len(data), piece_bytes), len(data)]:
        reader.feed("stdout", data[start : start + piece_bytes])
        reader.read_files()
        events += reader.take_events()
    events += reader.take_events(is_last=True)
    return reader, events, reader.result("exited", exit_code)


def result_of(*arguments):
    *_, result = read(*arguments)
    return result


@pytest.mark.parametrize("name", make.CALLS)
def test_calls_feed_an_episode_and_hold_no_secret(name, launch):
    call = make.CALLS[name]
    stream = [
        *call("a", "pytest  -q", f"wrong key {SECRET}", failed=True),
        *call("b", "pytest -q", f"wrong key {SECRET}", failed=True),
        *call("c", "pytest -q", "passed é"),
        *call("d", f"sed -i s/x/{SECRET}/ f\nsecond line", ""),
        *call("e", "'/a b/loopx' settle", "{}"),
        *call("f", "sleep 5", ""),
    ]
    _, events, result = read(name, launch, stream, piece_bytes=3)
    first, again, passing, edit, own, wait = of_kind(ToolCall, events)
    assert first == again
    assert (first.action == passing.action, first.observation == passing.observation) == (True, False)
    assert (first.failed, passing.failed, passing.output) == (True, False, "passed é")
    assert (edit.label, edit.writes, first.writes) == ("sed -i s/x/$MY_API_KEY/ f", True, False)
    assert (first.counted, own.counted, wait.counted, result.worked) == (True, False, False, True)
    assert SECRET not in repr(events)
    episode = Episode()
    for _ in range(6):
        episode.step(
            first.action, first.observation, error=first.failed, writes=first.writes, label=first.label
        )
    assert episode.alarm()


ERRORS = [
    ("claude", make.claude_failure("Asleep", api_error="connection_failed"), "outage"),
    ("claude", make.claude_failure("Check your API key", api_error_status=529), "outage"),
    ("claude", make.claude_failure("The token is old", api_error_status=401), "login"),
    ("claude", make.claude_failure("Credit balance is too low", api_error_status=400), "billing"),
    ("claude", make.claude_failure("", api_error="prompt_too_long", api_error_status=400), "too_long"),
    ("claude", make.claude_failure("", subtype="error_max_budget_usd"), "own_limit"),
    ("claude", make.claude_failure("Something new"), "crash"),
    ("codex", make.codex_failure("Selected model is at capacity."), "outage"),
    ("codex", make.codex_failure("exceeded retry limit, last status: 429"), "limit"),
    ("codex", make.codex_failure("You’ve hit your usage limit. Buy credits."), "limit"),
    ("codex", make.codex_failure("Quota exceeded. Check your plan and billing details."), "billing"),
    ("codex", make.codex_failure("unexpected status 401 Unauthorized"), "login"),
    ("codex", make.codex_failure("ran out of room in the model's context window"), "too_long"),
    ("codex", {"type": "error", "message": "Reconnecting... waiting for network"}, "outage"),
    ("gemini", make.gemini_failure("User location is not supported for the API use."), "location"),
    ("gemini", make.gemini_failure("You have exhausted your daily quota. Try another /auth method"), "limit"),
    ("gemini", make.gemini_failure("TypeError: fetch failed"), "outage"),
    ("gemini", "Attempt 3 failed with status 503. Retrying with backoff...", "outage"),
    ("opencode", make.opencode_failure("No", statusCode=429), "limit"),
    ("opencode", make.opencode_failure("No", statusCode=429, responseBody="insufficient_quota"), "billing"),
    ("acp", make.acp_failure(-32000, "No", request=2), "login"),
    ("acp", make.acp_failure(-32602, "No such model", request=3), "setup"),
    ("acp", make.acp_failure(-32603, "Internal error: Rate limit reached"), "limit"),
    ("acp", make.acp_end(reason="max_turn_requests"), "own_limit"),
    ("acp", {"id": 1, "result": {"protocolVersion": 2}}, "setup"),
]


@pytest.mark.parametrize(("name", "event", "kind"), ERRORS)
def test_errors_are_told_apart(name, event, kind, launch):
    result = result_of(name, launch, ["a warning about a quota", event], 1)
    assert (result.error.kind, result.worked) == (kind, False)


def test_what_was_overcome_or_only_talked_about_is_no_error(launch):
    talk = "I fixed the rate limit and the API key."
    offline = {"type": "error", "message": "Reconnecting... waiting for network"}
    for name, stream in [
        ("codex", [offline, make.codex_item("agent_message", text=talk)]),
        ("claude", [make.claude_message("a", 1, {"type": "text", "text": talk}), make.claude_result(1)]),
        ("acp", [make.acp_words(talk), make.acp_end(tokens=5)]),
        ("acp", [*make.acp_call("a", "ls", ""), make.acp_words(talk), make.acp_end()]),
    ]:
        result = result_of(name, launch, stream)
        assert (result.error, result.last_words, result.worked) == (None, talk, True)
    as_chat = result_of("acp", launch, [make.acp_words("Last error: 429"), make.acp_end()])
    assert (as_chat.error.kind, as_chat.worked) == ("limit", False)


def test_stated_reset_times(launch):
    def retry_at(name, *stream):
        return result_of(name, launch, stream, 1).error.retry_at

    now, limit = time.time(), "You’ve hit your usage limit."
    for ahead in (1800, 23 * 3600 - 300):
        clock = datetime.fromtimestamp(now + ahead)
        told = make.codex_failure(f"{limit} Try again at {clock:%I:%M %p}.")
        assert 0 <= retry_at("codex", told) - int(now + ahead) < 60
    year = datetime.now().year + 1
    told = make.codex_failure(f"{limit} Try again at Jan 2nd, {year} 12:35 AM.")
    assert retry_at("codex", told) == datetime(year, 1, 2, 0, 35, 59).timestamp()
    assert retry_at("codex", make.codex_failure(f"{limit} Try again at Feb 31st, {year} 1:00 AM.")) is None
    tokyo = datetime.fromtimestamp(now + 3 * 86400 + 9 * 3600, UTC)
    weekly = make.claude_failure(f"resets {tokyo:%b %d, %I:%M%p} (Asia/Tokyo)", api_error_status=429)
    assert 0 <= retry_at("claude", weekly) - int(now + 3 * 86400) < 60
    typed = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": now + 5}}
    assert retry_at("claude", typed, weekly) == now + 5
    told = make.gemini_failure("Your quota will reset after 4h12m30s.")
    assert now + 15150 <= retry_at("gemini", told) <= time.time() + 15150
    for delay, seconds in (("500 milliseconds", 0.5), ("1 week 2 days", 9 * 86400)):
        told = make.codex_failure(f"Rate limit reached. Try again in {delay}.")
        assert now + seconds <= retry_at("codex", told) <= time.time() + seconds
    told = make.opencode_failure("No", statusCode=429, responseHeaders={"retry-after": "70"})
    assert now + 70 <= retry_at("opencode", told) <= time.time() + 70


def test_claudes_usage_counts_each_request_once_and_prefers_its_own_total(launch):
    started = make.claude_message("a", 100, cache_read_input_tokens=1000, cache_creation_input_tokens=200)
    stream = [
        {"type": "stream_event", "event": {"type": "message_start", "message": started["message"]}},
        started,
        {"type": "stream_event", "event": {"type": "message_delta", "usage": {"output_tokens": 50}}},
        started,
    ]
    list_price = (100 * 4 + 1000 * 0.2 + 200 * 5 + 50 * 20) / 1e6
    assert result_of("claude", launch, stream).usage == SessionUsage(1350, pytest.approx(list_price), True)
    stream.append(make.claude_result(1400, 0.001))
    assert result_of("claude", launch, stream).usage == SessionUsage(1400, 0.001)
    stream.append(make.claude_message("woken again", 1000))
    assert result_of("claude", launch, stream).usage == SessionUsage(
        2350, pytest.approx(list_price + 0.004), True
    )


def codex_thread(launch, thread, root, model, requests):
    folder = f"{launch.environment['HOME']}/.codex/sessions/{datetime.now():%Y/%m/%d}"
    os.makedirs(folder, exist_ok=True)
    usage = {"input_tokens": 100_000, "cached_input_tokens": 80_000, "output_tokens": 1000}
    with open(f"{folder}/rollout-today-{thread}.jsonl", "w") as file:
        print(json.dumps({"type": "session_meta", "payload": {"id": thread, "session_id": root}}), file=file)
        for number in range(requests):
            used = {"response_id": f"{thread}{number}", "model": model, "usage": usage}
            print(json.dumps({"type": "token_usage_record", "payload": used}), file=file)


def test_codex_is_priced_by_the_request_with_its_subagents_and_nobody_elses(launch):
    root, subagent, stranger = (f"{int(time.time() * 1000):012x}-{end}" for end in "abc")
    started = [{"type": "thread.started", "thread_id": root}]
    codex_thread(launch, root, root, "gpt-6.3-astra", 9)
    codex_thread(launch, subagent, root, "gpt-6.3-astra", 1)
    codex_thread(launch, stranger, stranger, "gpt-6.3-astra", 5)
    assert result_of("codex", launch, started).usage == SessionUsage(1_010_000, pytest.approx(2.32), True)
    discounted = launch._replace(prices={"gpt-6.3-astra": Price(1, 0, 100)})
    assert result_of("codex", discounted, started).usage.cost_usd == pytest.approx(1.2)
    codex_thread(launch, subagent, root, "unheard-of", 1)
    assert result_of("codex", launch, started).usage == SessionUsage(1_010_000, None, False, "unheard-of")


def test_a_total_is_not_priced_as_one_long_request(launch):
    used = {"total_tokens": 1_010_000, "input_tokens": 1_000_000, "output_tokens": 10, "cached": 800_000}
    usage = result_of("gemini", launch, [make.gemini_result({"gemini-3.1-pro-preview": used})]).usage
    assert usage == SessionUsage(1_010_000, pytest.approx(0.68, rel=0.001), True)


def test_a_cost_of_zero_for_real_tokens_is_not_believed(launch):
    steps = [make.opencode_step("a", 0.25), make.opencode_step("b", 0.5)]
    assert result_of("opencode", launch, steps).usage == SessionUsage(2100, 0.75)
    free = result_of("opencode", launch._replace(model="my/own"), [make.opencode_step("a", 0)])
    assert free.usage == SessionUsage(1050, None, False, "own")
    assert result_of("claude", launch, [make.claude_result(tokens=9, cost=0)]).usage == SessionUsage(9, None)
    assert result_of("claude", launch, [make.claude_result()]).usage == SessionUsage(0, 0)


def test_a_models_name_is_masked_like_any_text(launch):
    odd = launch._replace(model=f"my/{SECRET}\ud800")
    assert result_of("opencode", odd, [make.opencode_step("a", 0)]).usage.unpriced_model == "$MY_API_KEY?"


def test_very_many_requests_are_all_counted(launch):
    stream = [make.claude_message(str(number), 10) for number in range(10_500)]
    priced = launch._replace(prices={"claude-opus-5-6": Price(100, 0, 0)})
    assert result_of("claude", priced, stream).usage == SessionUsage(105_000, pytest.approx(10.5), True)


def test_a_secret_is_masked_when_it_comes_in_pieces_or_lies_where_text_is_cut(launch):
    _, events, _ = read("acp", launch, [make.acp_words(SECRET[:9]), make.acp_words(SECRET[9:])])
    assert events == [Said("$MY_API_KEY")]
    for padding in range(0, 40, 3):
        _, events, _ = read("command", launch, ["." * padding + f"{SECRET} " * 3000 + "." * padding])
        assert set(events[0].text) <= set("$MY_API_KEY .…\n")


def test_a_huge_tool_result_is_still_a_tool_call(launch):
    _, events, _ = read("claude", launch, make.claude_call("a", "cat big", f"first{'x' * 5_000_000}last"))
    [call] = of_kind(ToolCall, events)
    assert (call.output[:5], call.output[-4:], len(call.output) < 2100) == ("first", "last", True)


@pytest.mark.parametrize(
    ("call", "as_worker", "as_reviewer"),
    [
        ({"title": "pytest -k x"}, "yes", "no"),
        ({"title": "git diff", "rawInput": {"command": "rm -r ."}}, "no", "no"),
        ({"kind": "read", "locations": [{"path": "a"}]}, "yes", "yes"),
        ({"kind": "edit", "locations": [{"path": "a"}]}, "yes", "no"),
        ({"kind": "edit", "locations": [{"path": "../project2/a"}]}, "no", "no"),
        ({"kind": "switch_mode"}, "no", "no"),
    ],
)
def test_an_acp_agent_is_answered_by_the_same_rules(launch, call, as_worker, as_reviewer):
    for read_only, answer in [(False, as_worker), (True, as_reviewer)]:
        limited = launch._replace(allowed=["pytest -q"], read_only=read_only)
        reader, _, result = read("acp", limited, [make.acp_permission(**call)])
        assert reader.outbox[0]["result"]["outcome"] == {"outcome": "selected", "optionId": answer}
        assert len(result.refused) == (answer == "no")


def test_an_acp_agent_is_given_the_model_and_told_what_we_cannot_do(launch):
    session = {"sessionId": "s", "configOptions": [{"id": "m", "category": "model", "currentValue": "old"}]}
    stream = [{"id": 2, "result": session}, {"id": 3, "result": {}}, {"id": 9, "method": "fs/read_text_file"}]
    reader, *_ = read("acp", launch._replace(model="new"), stream)
    choice, prompt, unknown = reader.outbox
    assert choice["params"] == {"sessionId": "s", "configId": "m", "value": "new"}
    assert prompt["params"]["prompt"] == [{"type": "text", "text": launch.prompt}]
    assert (unknown["id"], unknown["error"]["code"]) == (9, -32601)


ODD = [None, True, -1, 0.5, 10**400, float("nan"), "", "\ud800\0", SECRET, [], {}, [[]], {"type": []}, "../*"]
OTHER_EVENTS = [
    {"type": "system", "subtype": "init", "session_id": "s"},
    {"type": "system", "subtype": "permission_denied", "tool_use_id": "a"},
    {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 5}},
    make.claude_result(5, 0.5),
    {"type": "thread.started", "thread_id": "01a2e090-7987"},
    {"type": "turn.completed", "usage": {"input_tokens": 5, "output_tokens": 5}},
    make.codex_item("agent_message", text="Hello"),
    make.codex_item("file_change", changes=[{"path": "a"}]),
    {"type": "init", "session_id": "s"},
    {"type": "message", "role": "assistant", "content": "Hello"},
    make.gemini_result({"m": {"total_tokens": 9, "input_tokens": 5}}),
    make.opencode_step("a", 0.5),
    make.opencode_failure("Try again in 5 s", statusCode=429, responseHeaders={"retry-after": "7"}),
    {"id": 2, "result": {"sessionId": "s"}},
    make.acp_update("usage_update", cost={"currency": "USD", "amount": 2}),
    *(make.acp_words("Hello"), make.acp_permission("ls"), make.acp_end(5)),
]


def damaged(value, chance):
    if chance.random() < 0.07:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: damaged(inner, chance) for key, inner in value.items() if chance.random() > 0.03}
    return [damaged(inner, chance) for inner in value] if isinstance(value, list | tuple) else value


@pytest.mark.soak
@pytest.mark.parametrize("name", [*make.CALLS, "command"])
def test_no_damage_breaks_a_reader(name, launch, tmp_path):
    calls = [event for call in make.CALLS.values() for event in call("a", "ls", "output")]
    sound = [*calls, *OTHER_EVENTS, *(event for _, event, _ in ERRORS), '{"deep":' * 3000]
    for seed in range(10_000 if os.environ.get("LOOPX_TEST_SOAK") == "1" else 120):
        chance = random.Random(seed)
        stream = [damaged(event, chance) for event in sound if chance.random() < 0.7]
        stream = [one if one is sound[-1] else json.dumps(one) for one in stream]
        limited = launch._replace(cost_limit=chance.choice([None, 1]))
        _, events, result = read(name, limited, stream, chance.choice([0, 1, -9]), chance.randint(50, 9000))
        text = json.dumps([events, result], allow_nan=False, ensure_ascii=False).encode()
        assert SECRET.encode() not in text, seed
        for usage in of_kind(SessionUsage, events):
            assert 0 <= (usage.tokens or 0) <= 10**15 and 0 <= (usage.cost_usd or 0) <= 10**15, seed
            assert usage.cost_usd != 0 or usage.tokens == 0, seed
        assert all(isinstance(one, Refused) for one in result.refused)
        path = tmp_path / "transcript"
        path.write_bytes(b'{"at": 1, "event": "sa')
        transcript.append(str(path), events)
        assert [entry.event for entry in transcript.read(str(path))] == events, seed
