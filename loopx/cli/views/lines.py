"""The pieces that text output is made of. Everything that passes through here is shown inert."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from loopx.control_plane.model.values import inert
from loopx.control_plane.packet.notices import IN_WORDS
from loopx.runtime.reporting import words
from loopx.runtime.results.notices import NoticeView

Part = str | tuple[str, str]  # text, or text and its style
BOXES = {"open": "[ ]", "done": "[x]", "cancelled": "[-]"}
STYLES: dict[str, str] = {
    **{outcome: words.COLOURS[tone] for outcome, tone in words.TONES.items()},
    **dict.fromkeys(("run", "passed", "active", "eligible", "approved"), "green"),
    **dict.fromkeys(("gate", "operator_gate", "throttled", "paused", "repair"), "yellow"),
    **dict.fromkeys(("failed", "rejected", "check-failed"), "red"),
}
LEAST_WRAP_CELLS = 20
RULER = Console()  # wrapping needs one, though nothing is printed to it


def line(*parts: Part) -> Text:
    return Text.assemble(*(inert(p) if isinstance(p, str) else (inert(p[0]), p[1]) for p in parts))


def one_line(width: int, *parts: Part) -> Text:
    """Cut to the screen. A newline in users' text cannot start a line that looks like loopx's own."""
    text = line(*(flat(p) if isinstance(p, str) else (flat(p[0]), p[1]) for p in parts))
    text.truncate(width, overflow="ellipsis")
    return text


def cut_to(text: str, cells: int) -> str:
    return one_line(cells, text).plain


def wrapped(
    width: int, *parts: Part, lead: Sequence[Part] = (), repeats_lead: bool = False
) -> Iterator[Text]:
    """Broken between words, and hanging from the end of `lead`."""
    margin = line(*lead)
    for row in line(*parts).wrap(RULER, max(LEAST_WRAP_CELLS, width - margin.cell_len)):
        whole = margin + row
        whole.rstrip()
        yield whole
        margin = margin if repeats_lead else Text(" " * margin.cell_len)


def flat(text: str) -> str:
    return text.replace("\r\n", " ").replace("\n", " ").replace("\t", " ")


def field(name: str, value: str, indent: int = 0) -> Text:
    lead = " " * indent + f"{name}: "
    return line((lead if value else lead.rstrip(), "dim"), value.replace("\n", "\n" + " " * len(lead)))


def word(text: str) -> tuple[str, str]:
    return text, STYLES.get(text.strip(), "")


def command(text: str, indent: int = 2) -> Text:
    return line(" " * indent, (text, "cyan"))


def needs(
    first: Sequence[NoticeView], total: int, width: int, most_rows: int | None = None
) -> Iterator[Text]:
    """What needs the owner, each with its command. `most_rows` is for each one's text."""
    if not total:
        return
    yield line((f"Needs you ({total})", "bold yellow"))
    for need in first:
        rows = list(wrapped(width, flat(need["text"]), lead=["  "]))
        if most_rows and len(rows) > most_rows:
            rest = " ".join(row.plain.strip() for row in rows[most_rows - 1 :])
            rows[most_rows - 1 :] = [one_line(width, "  ", rest)]
        yield from rows
        if need["command"]:
            yield command(need["command"], 4)
    if any((need["command"] or "").endswith(IN_WORDS) for need in first):
        yield line(("  For a plain yes or no, use --approve or --reject in place of --text.", "dim"))
    if total > len(first):
        yield line((f"  and {total - len(first)} more: loopx gate list", "dim"))
    yield line()
