"""`log`: a row for each turn, or what was done in one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from loopx.cli.views.lines import Part, cut_to, line, one_line, word, wrapped
from loopx.runtime.reporting import words
from loopx.runtime.results.journal import TurnAction, TurnRow

HEADINGS = ("#", "time", "worker", "host", "work", "outcome", "took", "cost", "commit")
FLUSH_RIGHT = ("#", "took", "cost")
MOST_CELLS = {"worker": 12, "host": 8, "work": 70}
# With --follow, the widths are fixed before the rows are known.
ROOMY_CELLS = {"#": 3, "worker": 9, "host": 7, "outcome": 8, "took": 6, "cost": 7, "work": 70}
LABEL_CELLS = 13
LEAST_TITLE_CELLS = 12


def _cells(turn: TurnRow) -> dict[str, str]:
    values = (
        str(turn["number"]),
        words.local(turn["began_at"], "%H:%M"),
        turn["agent_id"],
        turn["host"] or "",
        turn["title"],
        words.outcome(turn),
        words.span(turn["seconds"]),
        words.turn_cost(turn),
        (turn["commit"] or "")[:7],
    )
    return dict(zip(HEADINGS, values, strict=True))


class TurnTable:
    """It remembers its widths and the day, so that rows can be added."""

    def __init__(self, log: Mapping[str, Any], width: int, *, will_grow: bool = False) -> None:
        rows = [_cells(turn) for turn in log["turns"]]
        sizes = {name: max((cell_len(row[name]) for row in rows), default=0) for name in HEADINGS}
        if will_grow:
            roomy = {**ROOMY_CELLS, "time": 5, "commit": 7 if log["branch"] else 0}
            sizes = {name: max(size, roomy[name]) for name, size in sizes.items()}
        self._sizes = {
            name: max(len(name), min(size, MOST_CELLS.get(name, size)))
            for name, size in sizes.items()
            if size
        }
        self._gap = "  " if sum(self._sizes.values()) + 2 * len(self._sizes) <= width else " "
        others = sum(size + len(self._gap) for name, size in self._sizes.items() if name != "work")
        self._sizes["work"] = max(LEAST_TITLE_CELLS, min(self._sizes["work"], width - others))
        self._day = ""

    def rows(self, turns: Sequence[TurnRow]) -> Iterator[Text]:
        for turn in sorted(turns, key=lambda turn: turn["number"]):
            if not self._day:
                yield self._row({name: name for name in HEADINGS}, dict.fromkeys(HEADINGS, "bold"))
            if (day := words.local(turn["began_at"], "%A, %b %d %Y (%Z)")) != self._day:
                self._day = day
                yield line((day, "dim"))
            cells = _cells(turn)
            styles = {"#": "bold", "time": "dim", "host": "dim", "commit": "dim"}
            yield self._row(cells, {**styles, "outcome": word(cells["outcome"])[1]})

    def _row(self, cells: Mapping[str, str], styles: Mapping[str, str]) -> Text:
        parts: list[Part] = []
        for name, size in self._sizes.items():
            text = cut_to(cells[name], size) if name in MOST_CELLS else cells[name]
            padded = (
                text.rjust(size) if name in FLUSH_RIGHT else set_cell_size(text, max(size, cell_len(text)))
            )
            parts += [(padded, styles.get(name, "")), self._gap]
        row = line(*parts)
        row.rstrip()
        return row


def screen(result: Mapping[str, Any], width: int) -> Iterator[Text]:
    if "turn" in result:
        yield from beginning(result, width)
        yield from actions(result["actions"], width)
        yield from ending(result, width)
    elif turns := result["turns"]:
        yield from TurnTable(result, width).rows(turns)
        older = f" For older ones, add --before {result['next_before']}." if result["next_before"] else ""
        yield line((f"`loopx log {turns[0]['number']}` shows what was done in that turn.{older}", "dim"))
    else:
        yield line("No turn matches." if result["total"] else "No turns yet.")


def beginning(shown: Mapping[str, Any], width: int) -> Iterator[Text]:
    turn: TurnRow = shown["turn"]
    yield from wrapped(width, (f"Turn {turn['number']}: {turn['title']}", "bold"))
    host = f" with {turn['host']}" if turn["host"] else ""
    began = words.local(turn["began_at"], "%b %d at %H:%M:%S %Z")
    yield one_line(width, (f"Begun by {turn['agent_id']}{host} on {began}", "dim"))
    if shown["note"] and not (turn["is_running"] and turn["host"]):
        yield from wrapped(width, (shown["note"], "dim"))
    yield line()


def actions(done: Sequence[TurnAction], width: int) -> Iterator[Text]:
    styles = {"ran": "cyan", "check": "cyan", "printed": "dim"}
    for action in done:
        tone = "green" if action["kind"] == "check" else "dim"
        clock = (words.local(action["at"], "%H:%M:%S "), "dim")
        lead = [clock, (f"{words.label(action):<{LABEL_CELLS}}", "red" if action["failed"] else tone)]
        yield from wrapped(width, (action["text"], styles.get(action["kind"], "")), lead=lead)
        if action["output"]:
            margin = [(" " * (len(clock[0]) + LABEL_CELLS) + "│ ", "dim")]
            yield from wrapped(width, (action["output"], "dim"), lead=margin, repeats_lead=True)


def ending(shown: Mapping[str, Any], width: int) -> Iterator[Text]:
    turn: TurnRow = shown["turn"]
    facts = [words.span(turn["seconds"])]
    if turn["tokens"]:
        facts.append(words.count(turn["tokens"], "token"))
    if cost := words.turn_cost_in_words(turn):
        facts.append(cost)
    if shown["actions"]:
        yield line()
    rows: list[tuple[str, list[Part]]] = [("Outcome", [word(words.outcome(turn)), f", {', '.join(facts)}"])]
    texts = [("Report", shown["evidence"]), ("Left open", shown["left_open"])]
    texts += [("Added", text) for text in shown["created"]]
    rows += [(label, [text]) for label, text in texts if text]
    if turn["commit"]:
        rows.append(("Landed", [(f"git show {turn['commit'][:7]}", "cyan")]))
    for label, parts in rows:
        yield from wrapped(width, *parts, lead=[(f"{label:<10}", "dim")])
