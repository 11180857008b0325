"""Short, masked forms of what an agent says and runs. The time that they take does not grow with the text."""

import re
from collections.abc import Mapping

from loopx.system import secrets

Secrets = Mapping[str, str]
LONGEST_SECRET = 4096
# Each pattern's first group stays, and the rest of its match is hidden.
CREDENTIALS = (
    r"(://)(?:\S*(?=@)|[^\s/:]*:\S*…)",
    r"((?:authorization|cookie)[\"']?\s*:\s*)[^\"']+",
    r"((?-i:\b[A-Z][A-Z0-9_]*=))(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"((?:bearer|basic)\s+)\S+",
    r"()(?:\"[^\"]*\"|'[^']*'|\S+)(?=\s*\|[^|]*(?:login|passw|sudo -S))",
    r"((?:key|token|secret|pass(?:word|wd|phrase)?|pwd|auth\w*|credential|cookie|sig\w*)[\w-]*[\"']?\s*[=:]\s*)(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"(-[\w-]*(?:key|token|secret|pass|auth)[\w-]*\s+)(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"((?:key|token|secret|password)\s+)(?:\"[^\"]*\"?|'[^']*'?|\S+)",
    r"(\s(?:-u|--user)[\s=]*)\S+:\S+",
    r"(\b(?:mysql\w*|sshpass|login|redis-cli)\b.*?\s-[pa]\s*)\S+",
    r"(\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox\w-|AKIA|AIza|eyJ))[\w.-]+",
    r"()\b(?=[a-z+=]*\d)[a-z0-9+=]{20,}",
)


def excerpt(text: str, limit: int, known: Secrets) -> str:
    """The beginning and the end of a text, about `limit` characters in all."""
    half = limit // 2
    if len(text) <= limit + 2 * LONGEST_SECRET:
        beginning = end = secrets.mask(text, known)
        if len(beginning) <= limit:
            return _storable(beginning)
    else:  # mask more than is kept, since a secret that a cut goes through would not be recognised
        beginning = secrets.mask(text[: half + LONGEST_SECRET], known)[:-LONGEST_SECRET]
        end = secrets.mask(text[-half - LONGEST_SECRET :], known)[LONGEST_SECRET:]
    return _storable(f"{beginning[:half]}\n…\n{end[-half:]}")


def label(text: str, known: Secrets) -> str:
    """The start of a command's first line, less anything that may be a credential. The rest may be a file."""
    text = secrets.mask(text.lstrip()[:LONGEST_SECRET], known).partition("\n")[0]
    if len(text) > 400:
        text = text[:400] + "…"
    text = " ".join(_storable(text).split())
    for pattern in CREDENTIALS:
        text = re.sub(pattern, r"\1***", text, flags=re.IGNORECASE)
    return text[:200]


def _storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()
