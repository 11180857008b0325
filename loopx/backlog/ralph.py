"""Ralph's prd.json: user stories, worked in the order of their priority numbers."""

import re
from typing import Any

from loopx.backlog import order, wording
from loopx.backlog.graph import Node, link
from loopx.backlog.items import Backlog, Detail, JsonMark, Place, TodoItem
from loopx.backlog.record import SourceRecord, source_id
from loopx.backlog.report import ImportReport

_SECTIONS = {"acceptanceCriteria": "Acceptance criteria", "notes": "Notes"}


def read(document: dict[str, Any]) -> Backlog:
    report = ImportReport()
    prd = SourceRecord(document, "the file")
    stories = prd.take_records("userStories", "story")
    priorities = _priorities(stories, report)
    stories.sort(key=lambda story: priorities[story])
    ranks = {priority: rank for rank, priority in enumerate(sorted(set(priorities.values())), 1)}
    nodes = [_story(story, ranks[priorities[story]], report) for story in stories]
    title, preamble = prd.take("project", "") or prd.take("name", ""), prd.take("description", "")
    prd.finish(report, "the file")
    return order.untangle(link("ralph", nodes, report), report)._replace(title=title, preamble=preamble)


def _priorities(stories: list[SourceRecord], report: ImportReport) -> dict[SourceRecord, float]:
    written = {story: str(story.fields.pop("priority", None)).strip() for story in stories}
    if all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) for text in written.values()):
        return {story: float(text) for story, text in written.items()}
    if set(written.values()) != {"None"}:
        report.add("Priorities that are not all numbers, so the file's order holds", "userStories")
    return {story: index for index, story in enumerate(stories)}


def _story(story: SourceRecord, rank: int, report: ImportReport) -> Node:
    label = story.take_id("id")
    mark = JsonMark(story.path, story.fields.get("title", ""), "passes", "true", "false")
    needs = [*story.take_list("dependsOn"), *story.take_list("dependencies")]
    after = [report.name(source_id(need, f"{story.where}, dependencies")) for need in needs]
    status = story.take("passes", False)
    todo = TodoItem(report.name(label), story.take_text(_SECTIONS), "done" if status else "open", after=after)
    story.finish(report, todo.todo_id)
    # The id is not fixed: the next feature's file starts again at US-001.
    digest = wording.digest(todo.text.partition("\n")[2])
    detail = Detail(
        label=label, places=[Place("stories", rank)], waits=not after, digest=digest, marks=[mark]
    )
    return Node(story.where, todo, detail=detail)
