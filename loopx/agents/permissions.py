"""Which shell commands an agent may run, as prefixes. This guards against confusion; it is no sandbox."""

import re
import shlex

from loopx.agents.program import Launch

READING_GIT = [f"git {verb}" for verb in ("status", "diff", "log", "show", "blame", "ls-files", "rev-parse")]
# Dropped from the end of a check, so that `pytest -q` also allows `pytest tests/a.py`. Any other word
# stays, as it may be what makes the command safe: `cargo publish --dry-run`.
OPTIONAL_WORDS = {"-q", "-qq", "-v", "-vv", "-x", "--quiet", "--verbose", "."}
# These would run anything if allowed by their bare name.
LAUNCHERS = r"(.*/)?(python[\d.]*|node|ruby|perl|php|\w{0,2}sh|env|sudo|xargs|git|npm|npx|uv|docker)"

WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\;&|<>()])+"""
REDIRECTION = rf"(?:\d*[<>]&[\d-]|(?:&|\d*)[<>]+[ \t]*(?:{WORD})?)"
TOKEN = rf"(?P<redirection>{REDIRECTION})|(?P<word>{WORD})|(?P<separator>[;&|\n]+)|(?P<other>\S)"
HARMLESS_REDIRECTION = r"\d*[<>]&[\d-]|(&|\d*)>+\s*/dev/null"
QUOTED = r"""'[^']*'|\\.|("(?:\\.|[^"\\])*")"""


def _tokens(line: str) -> list[re.Match[str]]:
    return [token for token in re.finditer(TOKEN, line, re.DOTALL) if token[0] != "\\\n"]


def _commands(line: str) -> list[list[str]]:
    """The words of each simple command in a line, still quoted as they were written."""
    commands: list[list[str]] = [[]]
    for token in _tokens(line):
        if token["word"]:
            commands[-1].append(token[0])
        elif not token["redirection"]:
            commands.append([])
    return [words for words in commands if words]


def _prefix(words: list[str]) -> str:
    shortest = 2 if re.fullmatch(LAUNCHERS, words[0]) else 1
    while len(words) > shortest and words[-1] in OPTIONAL_WORDS:
        words = words[:-1]
    return " ".join(words)


def prefixes(launch: Launch) -> list[str]:
    """A command is allowed if it begins with one of these."""
    return ["loopx", shlex.quote(launch.loopx), *besides_loopx(launch)]


def besides_loopx(launch: Launch) -> list[str]:
    """A reviewer gets only reading git."""
    lines = () if launch.read_only else launch.allowed
    owners = [_prefix(words) for line in lines for words in _commands(line)]
    return list(dict.fromkeys([*READING_GIT, *owners]))


def allows(launch: Launch, line: str) -> bool:
    """For programs that ask loopx, and do not match the prefixes themselves."""
    if not launch.read_only and line.strip() in map(str.strip, launch.allowed):
        return True
    for token in _tokens(line):
        if token["other"] or _may_hide_a_command(token[0]):
            return False
        if token["redirection"] and not re.fullmatch(HARMLESS_REDIRECTION, token[0]):
            return False
    commands, allowed = _commands(line), [f"{prefix} " for prefix in prefixes(launch)]
    return bool(commands) and all(f"{' '.join(words)} ".startswith(tuple(allowed)) for words in commands)


def _may_hide_a_command(word: str) -> bool:
    """By substitution; or by a comment or `$'...'`, in which quotes do not pair up as we assume."""
    expanded = re.sub(QUOTED, lambda quoted: quoted[1] or "''", word, flags=re.DOTALL)
    return bool(re.search(r"`|\$[(']|^#", expanded))
