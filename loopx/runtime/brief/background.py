"""What a new colleague would need to know around a piece of work: the plan, the neighbours, the past."""

from collections.abc import Iterator
from heapq import nsmallest

from loopx.control_plane.model.records import PLAN, Attempt, Todo
from loopx.control_plane.model.values import cut, first_line
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.packet.work import answers_for
from loopx.control_plane.transitions import goals
from loopx.runtime.brief.layout import Part, Quote
from loopx.runtime.brief.scene import Scene
from loopx.system.secrets import mask

MESSAGE_BYTES = 1000
ENDINGS = {"check-failed": "its check failed", "abandoned": "it was never reported"}


def goal(scene: Scene) -> Iterator[Part]:
    state, more = scene.state, scene.command("goal show")
    yield Quote("The goal", state.goal.objective, more)
    found = state.plan_item(next(iter(scene.stuck), scene.subject)) if state.plan_documents else None
    source = found[0] if found else state.goal.plan or next(iter(state.plan_documents), "")
    if document := state.plan_documents.get(source):
        title = document.title if document.title != state.goal.objective else ""
        if text := "\n\n".join(filter(None, [title, document.preamble])):
            yield Quote("From the plan", f"{source}: {text}", more, weight=6 if scene.subject == PLAN else 2)
        if document.context:
            later = "\n\n".join(f"{heading}\n{body}".strip() for heading, body in document.context)
            yield Quote("The plan also says", later, more)


def todo_text(scene: Scene, todo: Todo, title: str) -> Iterator[Part]:
    name, text, more = todo.todo_id, todo.text, scene.command(f"todo show {todo.todo_id}")
    is_cut = False
    if found := scene.state.plan_item(name):
        source, item = found
        sections = [scene.state.plan_documents[source].sections[index] for index in item.sections]
        place = "/".join(filter(None, [source, item.file])) + (f", line {item.line}" if item.line else "")
        headings = (f"{heading}\n{body}".strip() for heading, body in sections)
        if sections or item.file:
            yield Quote(f"Where {name} stands in the plan", "\n\n".join([place, *headings]), more, weight=2)
        is_cut = bool(item.long_text)
    yield Quote(title, text if todo.added_by == "owner" else mask(text), more, 8, is_partial=is_cut)
    if owners := todo.owner_terms.get("text"):
        yield Quote("It was rewritten in an earlier turn. The owner had written", owners, more, weight=2)


def neighbours(scene: Scene) -> Iterator[Part]:
    """Few for a bare list of todos, whose brief should stay small."""
    state = scene.state
    has_text = any(document.preamble or document.sections for document in state.plan_documents.values())
    most = 3 if has_text or scene.subject == PLAN else 1
    lines = [
        f"done {name}: {cut(title, 40 * most)} -> {cut(' '.join(evidence.split()), 70 * most)}"
        for name, (title, evidence) in list(state.last_done.items())[-most:]
    ]
    gated = {name: gate for gate in state.gates.values() for name in gate.blocks}
    others = [todo for todo in state.todos.values() if todo.todo_id not in (scene.subject, *scene.stuck)]
    busy = [todo for todo in others if todo.todo_id in state.leases]
    blocked = [todo for todo in others if todo.todo_id in gated]
    free = (todo for todo in others if todo.todo_id not in gated and todo.todo_id not in state.leases)
    lines += [f"another agent has {_named(todo, 80)}" for todo in busy[:3]]
    lines += [f"open {_named(todo, 40 * most)}" for todo in nsmallest(most + 1, free)]
    lines += [
        f"blocked {_named(todo, 80)} -> {first_line(gated[todo.todo_id].question, 120)}"
        for todo in blocked[:3]
    ]
    if lines:
        yield Quote("Some other todos", mask("\n".join(lines)), scene.command("todo list --status all"))


def _named(todo: Todo, limit: int) -> str:
    return f"{todo.todo_id}: {first_line(todo.text, limit)}"


def owners_words(scene: Scene) -> Iterator[Part]:
    state = scene.state
    if instructions := scene.surroundings.instructions:
        yield Quote("The owner's instructions", instructions, weight=6)
    if messages := list(state.last_messages.values())[::-1]:
        said = "\n".join(f"- {cut(text, MESSAGE_BYTES)}\n  Reply: {reply}" for text, reply in messages)
        is_cut = any(cut(text, MESSAGE_BYTES) != text for text, _ in messages)
        title, more = "The owner's latest messages, newest first", scene.command("inbox list")
        yield Quote(title, mask(said), more, 3, is_partial=is_cut)
    verdict = Verdict("todo_runnable", "", scene.subject, stuck=scene.stuck)
    if answers := answers_for(state, verdict, scene.caller.agent_id)[::-1]:
        said = "\n".join(
            f"- {cut(one['question'], 400)}\n  {one['decision']}: {one['text']}" for one in answers
        )
        is_cut = any(one["text"].endswith("…") for one in answers)
        about = f"todo show {scene.subject}" if scene.todo and not is_cut else "gate list --all"
        yield Quote(
            "The owner's answers, newest first", mask(said), scene.command(about), 4, is_partial=is_cut
        )
    lessons = sorted(state.lessons.values(), key=lambda one: (one.added_by != "owner", -one.added_at))
    if lessons:
        said = "\n".join(f"{one.lesson_id} ({one.added_by}): {one.text}" for one in lessons)
        yield Quote("Lessons", mask(said), scene.command("lesson list"), weight=3)


def attempts(scene: Scene, subject: str) -> Iterator[Part]:
    state, episode = scene.state, scene.packet["episode"]
    more = scene.command(f"evidence --todo-id {subject}" if subject in state.todos else "evidence")
    failed = goals.failed_check(state) if scene.subject == PLAN else None
    if failed:
        yield Quote("The goal's check fails, and printed", mask(failed.output), more, 3, keeps_end=True)
    for attempt in state.guard(subject).attempts:
        if not (failed and subject == PLAN and attempt["outcome"] == "check-failed"):
            ending = ENDINGS.get(attempt["outcome"], f"it ended as {attempt['outcome']}")
            is_cut = " … " in attempt["evidence"]
            title, text = f"An earlier attempt; {ending}", mask(_story(attempt))
            yield Quote(title, text, more, weight=2, keeps_end=True, is_partial=is_cut)
    if (stalls := state.guard(subject).stalls) > 1:
        yield f"{stalls} turns on it made no progress. Try another way."
    if loops := [signal["message"] for signal in episode["signals"] if signal["kind"] != "stalled"]:
        yield Quote("Signs of a loop; try another way", mask("\n".join(loops)))
    if episode["memory"]:
        scores = (f"{score:+g} {action}" for action, score in episode["memory"].items())
        yield Quote("What helped (+) or did not (-) before", mask("\n".join(scores)))


def _story(attempt: Attempt) -> str:
    """What it said comes last, because the end of that survives any cut."""
    lines = []
    if ran := attempt.get("ran"):
        lines.append(f"Ran: {'; '.join(ran)}")
    if changed := attempt.get("changed"):
        lines.append(f"Changed: {', '.join(changed)}")
    return "\n".join([*lines, attempt["evidence"] or "(It said nothing.)"])
