"""`--help`, in sections, with what is used every day first."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from loopx.cli.views.lines import command, line, wrapped
from loopx.runtime import catalog
from loopx.runtime.binding import COMMON
from loopx.runtime.signature import REQUIRED, Parameter, parameters

ABOUT = "Keeps coding agents working through a plan, and gives you a branch to merge."
EXAMPLES = ("loopx demo", "loopx run --plan PLAN.md --host claude")
# Whatever these two do not name comes under a last heading.
COMMAND_SECTIONS = {
    "Every day": "run status log report diff revert demo",
    "Plan and steer": "init plan todo gate inbox chat lesson goal monitor notify settings",
    "For an agent, in its turn": "quota settle check episode memory task-lease refresh-state",
    "Connect an agent's host": "install uninstall mcp hook heartbeat-prompt bind-agent-thread scheduler",
    "Audit and upkeep": "history evidence explain replay doctor export restore schema",
}
RUN_SECTIONS = {
    "What to do": "plan objective unordered instructions",
    "Who does it": "host model agent_cmd acp workers allow available_capability host_arguments",
    "Limits": "max_cost_usd max_tokens max_turns once timeout idle_timeout report_grace ttl",
    "Proof": "verify verify_each no_verify_each review no_review protect",
    "Landing": "branch git no_git remote copy setup",
}
MOST_NAME_CELLS = 26
Sections = Mapping[str, Mapping[str, str]]  # by heading, then by what is typed


def describe(function: Callable[..., Any]) -> tuple[str, str]:
    """A command's summary and its example."""
    summary, _, example = (inspect.getdoc(function) or "").partition("Example: ")
    return " ".join(summary.split()), example


def metavar(parameter: Parameter) -> str:
    kinds = {str: ["TEXT"], int: ["N"], float: ["NUMBER"]}.get(parameter.kind, [])
    return "|".join([*kinds, *parameter.choices])


def help_of(parameter: Parameter) -> str:
    default = parameter.default
    sentences = [parameter.help]
    if default and default is not REQUIRED:
        sentences.append(f"Default: {default}.")
    if parameter.repeats and not parameter.positional:
        sentences.append("Repeats.")
    if default is REQUIRED:
        sentences.append("Required.")
    return " ".join(sentences)


def spelling(parameter: Parameter) -> str:
    value = metavar(parameter) if parameter.choices or not parameter.positional else ""
    return f"{parameter.flag} {value}".strip()


def screen(name: str, width: int) -> Iterator[Text]:
    """For a command, a group of commands, or with no name for loopx itself."""
    examples: Sequence[str] = ()
    if name in catalog.COMMANDS:
        function = catalog.load(name)
        about, example = describe(function)
        positionals = (
            one.flag if one.default is REQUIRED else f"[{one.flag}]"
            for one in parameters(function)
            if one.positional
        )
        usage, sections, examples = " ".join([name, "[OPTIONS]", *positionals]), _options(name), [example]
    elif name:
        about, usage, sections = catalog.GROUPS[name], f"{name} COMMAND", {"Commands": _commands(name)}
    else:
        about, usage, sections, examples = ABOUT, "COMMAND", _overview(), EXAMPLES
    yield from wrapped(width, about)
    yield from (line(), line(("Usage: ", "bold"), f"loopx {usage}"))
    yield from (line(("Example: ", "bold")) + command(example, 0) for example in examples)
    if name in catalog.COMMANDS or not name:
        sections = {**sections, "Options of every command": _rows(COMMON)}
    for heading, rows in sections.items():
        yield from _section(heading, rows, width)


def _section(heading: str, rows: Mapping[str, str], width: int) -> Iterator[Text]:
    cells = max((len(name) for name in rows if len(name) <= MOST_NAME_CELLS), default=MOST_NAME_CELLS)
    if rows:
        yield from (line(), line((heading, "bold")))
    for name, meaning in rows.items():
        if len(name) > cells:
            spaced = name if len(name) <= width - 2 else name.replace("|", " | ")
            yield from wrapped(width, (spaced, "cyan"), lead=["  "])
        lead = f"  {name if len(name) <= cells else '':<{cells}}  "
        yield from wrapped(width, meaning, lead=[(lead, "cyan")])


def _sorted_into(sections: Mapping[str, str], names: Sequence[str], last: str) -> dict[str, list[str]]:
    found = {heading: [name for name in text.split() if name in names] for heading, text in sections.items()}
    placed = {name for section in found.values() for name in section}
    return {**found, last: [name for name in names if name not in placed]}


def _rows(declared: Sequence[Parameter]) -> dict[str, str]:
    return {spelling(one): help_of(one) for one in declared}


def _options(name: str) -> Sections:
    declared = {one.name: one for one in parameters(catalog.load(name))}
    sections, last = (RUN_SECTIONS, "More") if name == "run" else ({}, "Options")
    return {
        heading: _rows([declared[key] for key in keys])
        for heading, keys in _sorted_into(sections, list(declared), last).items()
    }


def _commands(group: str) -> dict[str, str]:
    """Each with the first sentence of its summary."""
    return {
        name.rpartition(" ")[2]: describe(catalog.load(name))[0].partition(". ")[0].removesuffix(".") + "."
        for name in catalog.COMMANDS
        if name.rpartition(" ")[0] == group
    }


def _overview() -> Sections:
    meanings = {**_commands(""), **catalog.GROUPS}
    sections = {
        heading: {name: meanings[name] for name in names}
        for heading, names in _sorted_into(COMMAND_SECTIONS, list(meanings), "More").items()
    }
    own = {
        "COMMAND --help": "A command's options, with an example.",
        "--version": "Print the version.",
        "--install-completion": "Have your shell complete loopx's commands.",
        "--show-completion": "Print the script that does so.",
    }
    return {**sections, "About loopx": own}
