"""The commands that a plan gives as checks."""

import re
import shlex
from collections.abc import Iterable

from loopx.backlog import markdown
from loopx.backlog.outline import Heading
from loopx.backlog.report import ImportReport

# The command opens the line, or follows a short name and a colon.
_COMMAND = re.compile(r"(?:[^`:：]{1,40}[:：][* ]*)?(`{1,3})(?!`)([^`]+)\1[^`]*")
_ENDLESS = re.compile(r"[-:]watch(?![\w-]*=false)\b|\b(?:run|p?npm|yarn|make) (?:dev|start|serve)(?!\S)")
_STATEMENT = re.compile(
    r"""(?:
        \\. | '[^']*' | "(?:\\.|[^"\\])*+"  # an escape or a quote may hold a line's end
        | (?<!\S)\#[^\n]*                   # a comment may hold a lone quote
        | (?:&&|\|)\s*                      # after these the statement goes on
        | <<.*                              # from a here-document on, nothing is split
        | [^\n]
    )++""",
    re.VERBOSE | re.DOTALL,
)
_SHELLS = ("", "sh", "bash", "zsh", "shell", "console")


def combine(checks: Iterable[str]) -> str | None:
    """One command that passes if all of these do."""
    commands = [check for check in checks if check]
    if len(commands) < 2:
        return commands[0] if commands else None
    return " && ".join(map(_in_subshell, commands))


def _in_subshell(command: str) -> str:
    opening = "( " if command.startswith("(") else "("  # where sh is bash, `((` begins arithmetic
    closing = "\n)" if "#" in command else ")"  # a comment would swallow a bracket on the same line
    return opening + command + closing


def goal_check(headings: Iterable[Heading], report: ImportReport) -> str | None:
    """From "Validation Commands". Commands elsewhere, as in a test plan, may be only examples."""
    commands = []
    for heading in (heading for heading in headings if heading.roles & {"commands", "tests"}):
        found, others = _commands(heading)
        is_main = not any(one.level > 1 and one.roles != heading.roles for one in heading.lineage())
        if is_main and "tests" not in heading.roles and not any(map(_ENDLESS.search, found)):
            commands += found
            for line in others:
                report.add("Text among the validation commands that is not run", f"line {line}")
        elif found:
            kind = 'Commands not run, since one never ends or "Validation Commands" is not their section'
            report.add(kind, f"line {heading.line}")
    return combine(dict.fromkeys(commands))


def _commands(heading: Heading) -> tuple[list[str], list[int]]:
    """The commands under a heading, and the lines that hold something else."""
    commands, others = [], []
    blocks = [*heading.blocks, *(block for entry in heading.entries for block in entry.blocks)]
    for block in sorted(blocks, key=lambda block: markdown.span(block).start):
        if block.type == "fence" and block.info.strip() in _SHELLS:
            commands.append(_script(block.content))
        elif block.type != "html_block":
            for number, line in enumerate(block.content.strip().split("\n"), markdown.span(block).start):
                found = _COMMAND.fullmatch(re.sub(r"^\[[ xX]\] ", "", line.strip()))
                is_sentence = block.level < 3 and not line.rstrip().endswith("`")  # outside a list
                if found and block.type == "inline" and not is_sentence:
                    commands.append(found[2].strip())
                else:
                    others.append(number)
    return commands, others


def _script(code: str) -> str:
    lines = [line for line in code.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    lines = [line[2:] for line in lines if line.startswith("$ ")] or lines  # a transcript also shows output
    if len(lines) < 2:
        return "".join(lines).strip()
    *earlier, last = _STATEMENT.findall("\n".join(lines))
    return "sh -ec " + shlex.quote("\n".join([*map(_stopping_on_failure, earlier), last]))


def _stopping_on_failure(statement: str) -> str:
    """`sh -e` goes on after a failure of `a` in `a && b`, and after that of `! a`."""
    is_exempt = "&&" in statement or statement.lstrip().startswith("! ")
    is_case_branch = ";;" in statement  # no command may follow that
    return f"{statement}\ntest $? -eq 0" if is_exempt and not is_case_branch else statement
