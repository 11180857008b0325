"""What a goal remembers of its plan files. No decision reads these: only a sync and the brief do."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class PlanFile(NamedTuple):
    """The file that the goal follows, as loopx last saw it."""

    digest: str
    reports: int  # `Totals.reports` at the last look with no agent at work; a later turn may have edited it
    checkout: str = ""  # the owner's, if that is not the project's root


class PlanDocument(NamedTuple):
    """What a followed or imported file says, apart from its items. Its key is the file's name."""

    title: str = ""
    preamble: str = ""  # all of the text, if it has no tasks
    sections: Sequence[Sequence[str]] = ()  # title and text of each heading above a todo
    context: Sequence[Sequence[str]] = ()  # the same for later sections that hold no todo
    verify: str | None = None
    order: str = ""  # a fingerprint of its items' places
    gate_ids: Sequence[str] = ()


class PlanItem(NamedTuple):
    """An item as its file last had it. Its key is `item_key`."""

    position: int
    title: str
    where: str
    says: Mapping[str, Any]  # the todo's fields that are not at their default, with a fingerprint as `text`
    label: str = ""
    digest: str = ""
    line: int = 0
    file: str = ""  # within a plan that is a folder
    sections: Sequence[int] = ()  # indexes into its document's, outermost first
    places: Mapping[str, int] = {}
    long_text: str = ""  # all of its text, if the todo could not hold that
    removed_at: float | None = None


class PlanEdit(NamedTuple):
    """What a file's edit asks of one todo, of the goal (`PLAN`) or of the order (`ORDER`)."""

    subject: str
    fields: Mapping[str, Any]  # new values by field; for the order, new places by todo
    blocks: Sequence[str] = ()  # the todos that wait while it is held
    added: Sequence[str] = ()  # the todos that came with it, and go if it is rejected


ORDER = "@order"


def item_key(source: str, todo_id: str) -> str:
    return f"{source}:{todo_id}"
