"""Binds a well-formed command line straight to one command's signature, importing only that command."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loopx.errors import usage
from loopx.runtime import catalog
from loopx.runtime.context import Context
from loopx.runtime.signature import REQUIRED, Parameter, parameters


def _common(name: str, kind: type, help: str, *choices: str) -> Parameter:
    return Parameter(name, kind, help, choices, False if kind is bool else None)


FORMAT = _common(
    "format",
    type(None),
    "Default: text on a terminal, else json. brief: a packet as a prompt.",
    "json",
    "text",
    "brief",
)
COMMON = [
    FORMAT,
    _common("state_dir", str, "Default: LOOPX_STATE_DIR, else the nearest .loopx."),
    _common("goal_id", str, "Default: LOOPX_GOAL_ID, else the only unclosed goal."),
    _common("agent_id", str, "Default: LOOPX_AGENT_ID, else `default`."),
    _common("dry_run", bool, "Show what would happen; change and run nothing."),
    _common("as_owner", bool, "In a bound thread: pass on what the person there decided."),
]


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]  # the common options among them, all as they were typed


def bind(argv: Sequence[str]) -> Call | None:
    """None where typer should take over: for help, and to word a usage error."""
    name, values, positionals = "", dict[str, Any](), list[str]()
    declared: list[Parameter] = []
    flags = {parameter.flag: parameter for parameter in COMMON}
    words = iter(argv)
    for word in words:
        if word == "--" and name in catalog.COMMANDS:
            positionals += words
        elif word.startswith("-") and word != "-":
            flag, equals, attached = word.partition("=")
            if flag not in flags or not _take(flags[flag], attached if equals else None, words, values):
                return None
        elif name in catalog.COMMANDS:
            positionals.append(word)
        elif " " in word:
            return None
        elif (name := f"{name} {word}".strip()) in catalog.COMMANDS:
            declared = parameters(catalog.load(name))
            flags |= {parameter.flag: parameter for parameter in declared if not parameter.positional}
    for parameter in declared:
        if parameter.positional and positionals:
            taken = len(positionals) if parameter.repeats else 1
            values[parameter.name] = positionals[:taken] if parameter.repeats else positionals[0]
            del positionals[:taken]
        if parameter.default is REQUIRED and parameter.name not in values:
            return None
    if positionals or (name and name not in catalog.COMMANDS):
        return None
    return Call(name or "status", values)


def unbind(function: Callable[..., Any], arguments: Mapping[str, Any]) -> list[str]:
    """The words that bind to this call of a command."""
    place = (function.__module__.removeprefix("loopx."), function.__name__)
    name = next(name for name, found in catalog.COMMANDS.items() if found == place)
    declared = {parameter.name: parameter for parameter in [*parameters(function), *COMMON]}
    options, positionals = [], []
    for key, parameter in declared.items():
        value = parameter.convert(arguments[key]) if key in arguments else None
        if value is None or value is False:
            continue
        for item in value if parameter.repeats else [value]:
            if parameter.positional:
                positionals.append(str(item))
            else:
                options.append(parameter.flag if item is True else f"{parameter.flag}={item}")
    return [*name.split(), *options, "--", *positionals]


def _take(parameter: Parameter, attached: str | None, words: Iterator[str], values: dict[str, Any]) -> bool:
    if parameter.kind is bool:
        values[parameter.name] = True
        return attached is None
    value = next(words, None) if attached is None else attached
    if value is None:
        return False
    # Typer would let both of these pass, and silently lose something that the user meant.
    if attached is None and value.startswith("--") and re.fullmatch(r"--[a-z][\w-]*(=.*)?", value):
        raise usage(
            f"{parameter.flag} has no value before {value}", f"If that is the value: {parameter.flag}={value}"
        )
    if parameter.repeats:
        values.setdefault(parameter.name, []).append(value)
    elif parameter in COMMON or values.get(parameter.name, value) == value:
        values[parameter.name] = value
    else:
        raise usage(f"{parameter.flag} is given twice")
    return True


def execute(ctx: Context | None, call: Call) -> Mapping[str, Any]:
    """Run a call with its common options, and those of `ctx` where it gives none."""
    arguments = dict(call.arguments)
    wants_brief = FORMAT.convert(arguments.pop("format", None)) == "brief"
    common = {option.name: arguments.pop(option.name) for option in COMMON if option.name in arguments}
    ctx = ctx.derive(**common) if ctx else Context(**common)
    result: Mapping[str, Any] = catalog.load(call.name)(ctx, **arguments)
    if wants_brief:
        from loopx.runtime.brief import writing

        return writing.attach(ctx, result)
    return result
