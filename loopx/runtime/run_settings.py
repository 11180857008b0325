"""The settings of a run, each declared once: as a flag, a variable and a key of the TOML files.

Flags come first, then the environment, then the project's `loopx.toml`, then the user's `config.toml`.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args

from loopx.agents.catalog import HostName
from loopx.channels import chat_settings
from loopx.control_plane.model import values
from loopx.control_plane.transitions.leases import DEFAULT_TTL
from loopx.errors import LoopxError, usage
from loopx.runtime.options import Capabilities, Ttl, Unordered
from loopx.runtime.signature import OWNERS_OWN, Parameter, options_in
from loopx.store.discovery import PROJECT_FILE
from loopx.system import secrets, settings


def host_list(text: str) -> list[HostName]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in get_args(HostName):
            raise usage(f"expected {', '.join(get_args(HostName))}, or several of them with commas between")
    return cast(list[HostName], list(dict.fromkeys(names)))


class AgentSettings(TypedDict, total=False):
    """These can also be given for one kind of turn, in a table such as [planning]."""

    host: Annotated[
        str | None, "The agent: claude, codex, gemini or opencode. `a,b` falls back from a to b.", host_list
    ]
    model: Annotated[
        str | None, "The model. With several hosts, `x,y` gives one for each.", values.system_text
    ]


class SessionSettings(AgentSettings, total=False):
    """How an agent is started."""

    agent_cmd: Annotated[str | None, "Or any shell command that takes a prompt on stdin.", values.system_text]
    acp: Annotated[str | None, "Or any command that speaks the Agent Client Protocol.", values.system_text]
    timeout: Annotated[str | None, "Time limit of one turn. Default 30m.", values.duration]
    idle_timeout: Annotated[
        str | Literal["none"] | None,
        "End an agent that is silent for so long. Default 15m; none for --agent-cmd.",
        values.duration,
    ]
    allow: Annotated[
        Sequence[str], "A command that the agent may run, beside the checks.", values.system_text
    ]
    instructions: Annotated[str | None, "Text to add to every prompt.", values.text, OWNERS_OWN]


class GoalTerms(TypedDict, total=False):
    """These are kept in the goal."""

    objective: Annotated[
        str | None, "What the goal is for. Default: the plan's title.", values.text, OWNERS_OWN
    ]
    verify: Annotated[str | Literal["none"] | None, "The goal's check.", values.system_text, OWNERS_OWN]
    max_cost_usd: Annotated[
        float | Literal["none"] | None, "The goal's budget in US dollars.", values.between(0)
    ]
    max_tokens: Annotated[int | Literal["none"] | None, "The goal's budget of tokens.", values.between(0)]


class LandingSettings(TypedDict, total=False):
    git: Annotated[bool, "Land on a branch even with --agent-cmd, or for a goal that began in your tree."]
    no_git: Annotated[bool, "Let agents work in your tree, and commit nothing."]
    branch: Annotated[str | None, "The branch to land on. Default: loopx/GOAL.", values.system_text]
    remote: Annotated[str | None, "Land by pushing to this remote, for a fleet.", values.system_text]
    copy: Annotated[Sequence[str], "An untracked path that each worktree needs.", values.system_text]
    setup: Annotated[str | None, "A command that makes a worktree ready.", values.system_text]
    protect: Annotated[Sequence[str], "A path or glob that no agent may change.", values.system_text]
    verify_each: Annotated[bool, "Every done must keep the goal's check passing. This is the default."]
    no_verify_each: Annotated[bool, "Run the goal's check only at the end."]
    review: Annotated[bool, "Have the whole change reviewed. The default with --host and --acp."]
    no_review: Annotated[bool, "Close the goal without a review."]


class RunSettings(SessionSettings, GoalTerms, LandingSettings, total=False):
    plan: Annotated[str | None, "The plan to work through. Each file has its own goal.", values.system_text]
    unordered: Unordered
    once: Annotated[bool, "At most one turn, and no sleeping: for cron."]
    workers: Annotated[
        int | None, "Agents at a time, named AGENT-1, AGENT-2, ... Default 1.", values.between(1, 64)
    ]
    max_turns: Annotated[int | None, "Stop this run after so many turns.", values.between(1)]
    report_grace: Annotated[
        str | None, "End an agent that is silent for so long after its report. Default 15s.", values.duration
    ]
    ttl: Ttl
    available_capability: Capabilities


HostArguments = Annotated[Sequence[str], "After --: more arguments for the agent.", values.system_text]
DEFAULTS: RunSettings = {"workers": 1, "timeout": "30m", "report_grace": "15s", "ttl": DEFAULT_TTL}
AGENT_CHOICES = ("host", "agent_cmd", "acp")
TURN_TABLES = ("[planning]", "[review]")  # with their brackets, because `review` is also a switch
USERS_OWN_KEYS = ("notify_url", "chat")  # secrets, which have no place in a file that is committed
OTHER_KEYS = ("host_arguments", "prices", "planning")
PRICE_KEYS = ("input", "cached", "output")


class Layer(NamedTuple):
    source: str
    values: dict[str, Any]


class Resolved(NamedTuple):
    run: RunSettings
    host_arguments: Sequence[str]
    prices: Mapping[str, Mapping[str, float]]
    tables: Mapping[str, AgentSettings]
    sources: Mapping[str, str]  # where each key's value came from
    without_flags: Mapping[str, object]


def resolve(flags: Mapping[str, object], project_text: str) -> Resolved:
    layers = [
        Layer("default", dict(DEFAULTS)),
        _user_layer(),
        file_layer(settings.parse_toml(project_text, PROJECT_FILE), PROJECT_FILE),
        _environment_layer(),
    ]
    without_flags = {name: value for layer in layers for name, value in layer.values.items()}
    layers.append(Layer("flag", {name: value for name, value in flags.items() if _is_given(value)}))
    layers = [_with_negations_applied(layer) for layer in layers]
    merged: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for source, given in layers:
        if len(chosen := [name for name in AGENT_CHOICES if name in given]) > 1:
            raise usage(f"{source}: give only one of host, agent-cmd and acp")
        if chosen and merged.get(chosen[0]) != given[chosen[0]] and merged.keys() & AGENT_CHOICES:
            merged = {key: value for key, value in merged.items() if not _goes_with_the_agent(key, value)}
        prices = {**merged.get("prices", {}), **given.get("prices", {})}
        merged |= given | ({"prices": prices} if prices else {})
        sources |= dict.fromkeys(given, source)
    run = cast(
        RunSettings, {name: value for name, value in merged.items() if name in options_in(RunSettings)}
    )
    tables = {name: merged[name] for name in TURN_TABLES if name in merged}
    sources = {name: source for name, source in sources.items() if name in merged}
    arguments, prices = merged.get("host_arguments", ()), merged.get("prices", {})
    return Resolved(run, arguments, prices, tables, sources, without_flags)


def _with_negations_applied(layer: Layer) -> Layer:
    """`no_git` becomes `git = False`, so that either can override the other from a later layer."""
    given = {"review": True} if "[review]" in layer.values else {}
    for name, value in layer.values.items():
        switch = name.removeprefix("no_")
        if switch == name:
            given[name] = value
        elif switch in layer.values:
            raise usage(f"{layer.source}: give only one of {switch} and {name}".replace("_", "-"))
        else:
            given[switch] = not value
    return Layer(layer.source, given)


def _goes_with_the_agent(key: str, value: Any) -> bool:
    """Whether a setting would not fit another agent."""
    if key in TURN_TABLES:
        return "host" not in value
    return key in (*AGENT_CHOICES, "model", "host_arguments")


def _is_given(flag: object) -> bool:
    return not (flag is None or flag is False or flag in ([], ()))


def notify_url() -> str | None:
    url: str | None = settings.variable("LOOPX_NOTIFY_URL") or _user_layer().values.get("notify_url")
    return url


def chat() -> chat_settings.ChatSettings | None:
    found: chat_settings.ChatSettings | None = _user_layer().values.get("chat")
    return found


def _user_layer() -> Layer:
    path = settings.user_config_path()
    return file_layer(settings.parse_toml(settings.read_text(path), path), path, is_users_own=True)


def _environment_layer() -> Layer:
    found = {}
    for name, option in options_in(RunSettings).items():
        variable = f"LOOPX_{name.upper()}"
        if text := settings.foreign_variable(variable):
            switch = {"1": True, "true": True, "0": False, "false": False}.get(text.lower(), text)
            with values.about(variable):
                found[name] = _convert(option, switch if option.kind is bool else text)
    return Layer("environment", found)


def file_layer(document: dict[str, Any], path: str, *, is_users_own: bool = False) -> Layer:
    found: dict[str, Any] = {}
    try:
        for name, value in _known(document, [*options_in(RunSettings), *OTHER_KEYS, *USERS_OWN_KEYS]).items():
            if name in USERS_OWN_KEYS and not is_users_own:
                raise usage(f"{name} is a secret", f"Move it to {settings.user_config_path()}.")
            with values.about(name.replace("_", "-")):
                is_table = name == "planning" or (name == "review" and isinstance(value, dict))
                key = f"[{name}]" if is_table else name
                found[key] = _from_file(key, value)
    except LoopxError as error:
        hint = "Correct it." if error.hint == usage("").hint else error.hint
        raise LoopxError("invalid_file", f"{path}: {error.message}", hint) from None
    return Layer(path, found)


def _known(table: object, names: Sequence[str]) -> dict[str, Any]:
    """A table by the names of its settings. Keys may be written with - or _."""
    if not isinstance(table, dict):
        raise usage("expected a table")
    found = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in names:
            raise usage(f"there is no setting {values.cut(key, 80)}", _suggestion(key, names))
        if name in found:
            raise usage(f"{name.replace('_', '-')} is given twice")
        found[name] = value
    return found


def _suggestion(key: str, names: Sequence[str]) -> str:
    from difflib import get_close_matches

    spelt = [name if name in USERS_OWN_KEYS else name.replace("_", "-") for name in names]
    close = get_close_matches(key.lower(), spelt, 1)
    return f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(spelt)}."


def _from_file(name: str, value: Any) -> Any:
    if name in TURN_TABLES:
        options = options_in(AgentSettings)
        return {key: _convert(options[key], one) for key, one in _known(value, list(options)).items()}
    if name == "prices":
        if not isinstance(value, dict):
            raise usage("expected a table with a table for each model")
        return {model: _price(model, row) for model, row in value.items()}
    if name == "host_arguments":
        return _convert(options_in(RunSettings)["allow"], value)
    if name == "chat":
        return chat_settings.parse(_known(value, chat_settings.KEYS))
    if name == "notify_url":
        if not isinstance(value, str):
            raise usage("expected text")
        secrets.remember("NOTIFY_URL", value)
        return value
    return _convert(options_in(RunSettings)[name], value)


def _price(model: str, row: object) -> dict[str, float]:
    with values.about(model):
        if isinstance(row, dict) and any(isinstance(inner, dict) for inner in row.values()):
            raise usage("TOML splits a name at each dot", 'Put the name in quotes, as in [prices."gpt-5.1"].')
        price = _known(row, PRICE_KEYS)
        are_numbers = all(type(one) in (int, float) for one in price.values())
        if not (are_numbers and "input" in price and "output" in price):
            raise usage("expected input and output, and perhaps cached, in dollars per million tokens")
        for dollars in price.values():
            values.between(0)(dollars)
    return {"cached": price["input"], **price}


def _convert(option: Parameter, value: Any) -> Any:
    if option.repeats and isinstance(value, str):
        value = [value]
    elif option.name in options_in(AgentSettings) and isinstance(value, list):
        value = ",".join(map(str, value))
    elif values.duration in option.checks and type(value) in (int, float):
        value = str(value)  # so that the error asks for a unit
    try:
        return option.convert(value)
    except LoopxError as error:  # the caller names the key or the variable, and there was no flag
        raise LoopxError(error.code, error.message.removeprefix(f"{option.flag}: "), error.hint) from None
