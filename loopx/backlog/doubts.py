"""Name what in a Markdown plan looks like work and is no todo, and what is a todo but may not be work."""

import re
from collections.abc import Iterable

from loopx.backlog import markdown, words
from loopx.backlog.outline import BOX, Heading, ListEntry, Outline, with_ancestors
from loopx.backlog.progress import box_status
from loopx.backlog.report import ImportReport

_LOOKS_TICKABLE = re.compile(r"(?:\s*\|.*|.*(?<!\\)[-*+]\s|[\s>*+#•\u2013\d.)-]*)(?:\[[ xX-]?\](?!\()|[☐☑☒])")


def report_rest(outline: Outline, tasks: set[Heading], items: set[ListEntry], report: ImportReport) -> None:
    with_todos = with_ancestors([*tasks, *(entry.heading for entry in items)])
    has_ids = bool(tasks) or any(entry.label and entry.label.is_id for entry in items)
    lists = {entry.list_lines for entry in items}
    groups = {one for entry in items for one in entry.lineage()}
    task_lists = {task.parent for task in tasks if task.parent and "work" in task.parent.roles}
    for heading in outline.headings:
        if not tasks.isdisjoint(heading.lineage()):
            continue
        is_passed_over = bool(with_todos) and heading not in with_todos
        if is_passed_over and heading.label and (heading.label.kind != "other" or not items):
            report.add("Numbered headings that give no todo", f"line {heading.line}")
        elif is_passed_over and heading.parent in task_lists and not heading.roles & words.BACKGROUND:
            report.add("Sections among the tasks that give no todo", f"line {heading.line}")
        roles = words.roles(heading.text) if has_ids else heading.roles
        is_missed = is_passed_over and "work" in roles and not heading.roles & words.BACKGROUND
        for entry in (entry for entry in heading.entries if entry not in groups):
            if entry.tick is not None:
                kind = (
                    "Checkboxes outside the tasks, such as criteria" if entry.text else "Items without text"
                )
                report.add(f"{kind}, not todos", f"line {entry.line}")
            elif not entry.parent and (is_missed or entry.list_lines in lists):
                report.add("Bullets without a checkbox, not todos", f"line {entry.line}")
    _report_markup(outline, tasks, report)


def report_checklists(outline: Outline, items: Iterable[ListEntry], report: ImportReport) -> None:
    """Only a word tells an acceptance checklist from work, and no list of words is complete.

    So checkboxes without ids are in doubt unless a heading says that they are work, or they fill most of
    the file. They are always in doubt under a heading that speaks of criteria or of a checklist.
    """
    sections = {heading for heading in outline.headings[1:] if heading is not outline.title}
    boxes = [one for one in items if one.tick is not None and not one.has_id and one.heading in sections]
    unannounced = {heading for heading in sections if not _announces_work(heading)}
    their_lines = {line for box in boxes if box.heading in unannounced for line in range(box.line, box.end)}
    written = {number for number, line in enumerate(outline.lines, 1) if line.strip()}
    doubtful = {heading for heading in sections if words.MAY_BE_CRITERIA.search(heading.text)}
    if 2 * len(their_lines & written) < len(written):
        doubtful |= unannounced
    kind = 'Checklists read as todos (if one is not work, call it "Acceptance criteria")'
    for box in boxes:
        if box.heading in doubtful and box_status(box) == "open":
            report.add(kind, f"line {box.heading.line}")


def _announces_work(heading: Heading) -> bool:
    return "work" in heading.roles or any(one.label and one.label.word for one in heading.lineage())


def _report_markup(outline: Outline, tasks: Iterable[Heading], report: ImportReport) -> None:
    read = {entry.tick_line for entry in outline.entries}
    read |= {heading.line for heading in tasks if BOX.search(heading.text)}
    for number, line in enumerate(outline.lines, 1):
        if number not in read and _LOOKS_TICKABLE.match(re.sub("`[^`]*`", "code", line)):
            kind = "Checkboxes in code or HTML, or with a wrong bullet or indent, not todos"
            report.add(kind, f"line {number}")
    for block in (block for heading in outline.headings for block in heading.blocks):
        if block.type == "fence" and len(re.findall(rf"(?m)^ *{block.markup}", block.content)) % 2:
            kind = "Code fences that an inner one ends early (give the outer one more backticks)"
            report.add(kind, f"line {markdown.span(block).start}")
