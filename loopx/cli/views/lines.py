"""The pieces that text output is made of. Everything that passes through here is shown inert."""

from rich.text import Text

from loopx.control_plane.model.outcomes import OUTCOMES
from loopx.control_plane.model.values import inert

Part = str | tuple[str, str]  # text, or text and its style
BOXES = {"open": "[ ]", "done": "[x]", "cancelled": "[-]"}
TONES = {"good": "green", "waiting": "yellow", "bad": "red", "neutral": ""}
STYLES: dict[str, str] = {
    **{str(outcome): TONES[row.tone] for outcome, row in OUTCOMES.items()},
    **dict.fromkeys(("run", "passed", "active", "eligible", "approved"), "green"),
    **dict.fromkeys(("gate", "operator_gate", "throttled", "paused", "repair"), "yellow"),
    **dict.fromkeys(("failed", "rejected", "check-failed", "stalled"), "red"),
}


def line(*parts: Part) -> Text:
    return Text.assemble(*(inert(p) if isinstance(p, str) else (inert(p[0]), p[1]) for p in parts))


def one_line(width: int, *parts: Part) -> Text:
    """Cut to the screen. A newline in users' text cannot start a line that looks like loopx's own."""
    text = line(*(flat(p) if isinstance(p, str) else (flat(p[0]), p[1]) for p in parts))
    text.truncate(width, overflow="ellipsis")
    return text


def flat(text: str) -> str:
    return text.replace("\r\n", " ").replace("\n", " ").replace("\t", " ")


def field(name: str, value: str, indent: int = 0) -> Text:
    lead = " " * indent + f"{name}: "
    return line((lead, "dim"), value.replace("\n", "\n" + " " * len(lead)))


def word(text: str) -> tuple[str, str]:
    return text, STYLES.get(text.strip(), "")


def command(text: str, indent: int = 2) -> Text:
    return line(" " * indent, (text, "cyan"))
