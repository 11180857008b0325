"""Bringing a goal up to date with a plan that was read. The caller commits."""

from collections.abc import Iterable
from typing import Any, Literal

from loopx.backlog.items import Backlog, TodoItem
from loopx.control_plane.model.plan_records import ORDER, PlanDocument, PlanEdit, PlanItem
from loopx.control_plane.model.records import PLAN, Gate, Monitor, Todo
from loopx.control_plane.model.values import cut, some
from loopx.control_plane.transitions import authority, goals, plan_edits, plan_review, todos
from loopx.runtime.plans import comparing, recognising, recording
from loopx.runtime.transaction import Transaction

NO_EDIT = PlanEdit("", {})
# An import only adds. The others take every change; `review` holds back what an agent may not do.
Mode = Literal["import", "apply", "review"]


class PlanMerge:
    def __init__(self, tx: Transaction, plan: Backlog, source: str, mode: Mode) -> None:
        self.tx, self.state, self.source, self.mode = tx, tx.state, source, mode
        found = recognising.recognise(tx, recording.masked(plan, is_agents=tx.actor.is_agent), source)
        self.plan, self.before, self.replaced = found
        self.document, self.items = recording.record(self.plan, source)
        self.old_document = self.state.plan_documents.get(source, PlanDocument())
        self.notes = list(self.plan.not_carried)
        self.added: list[str] = []
        self.applied: list[PlanEdit] = []
        self.held: list[PlanEdit] = []
        self.gate: Gate | None = None
        self.gates_added = self.monitors_added = 0

    def lost(self) -> tuple[list[str], int]:
        """The items that have just left the file, and how many it had."""
        had = [name for name, item in self.before.items() if item.removed_at is None]
        return [name for name in had if name not in self.items], len(had)

    def run(self, unproved: set[str]) -> None:
        """A tick on one of `unproved` may be its own agent's, and counts for nothing."""
        state, now = self.state, self.tx.now
        earlier = plan_edits.open_gate(state) if self.mode != "import" else None
        if earlier:
            del state.gates[earlier.gate_id]  # it must not stand in the way of the edits that it asks about
        edits = self._add_todos()
        edits += self._todo_edits(unproved, set(self.added))
        edits += filter(None, [self._order_edit(), self._check_edit()])
        if self.mode == "import":
            edits = self._additions_only(edits)
        self._replace_old_todos()
        waiting = self._must_wait(edits)
        self.applied = [edit for edit in edits if edit.subject not in waiting]
        self.held = [edit for edit in edits if edit.subject in waiting]
        plan_edits.apply(state, self.applied, now)
        if self.added and not self.applied:
            todos.refuse_cycles(todos.dependency_graph(state))
        if plan_edits.sort_as_filed(state, self._own_items()):
            state.touch(now)
        if self.mode != "import":
            self.gate = plan_edits.hold(state, self.held, earlier, now)
        self._sync_gates()
        self._add_monitors()
        recording.store(state, self.source, recording.Recorded(self.document, self.items))
        self._reopen_goal()
        if any(edit.subject == PLAN for edit in self.applied):
            self.notes.append(f"The goal's check, from the plan, is now: {state.goal.verify or 'none'}")

    def changes(self) -> dict[str, list[str]]:
        """The todos that were edited, by what became of them."""
        words = {"cancelled": "removed", "done": "ticked", "open": "restored", None: "changed"}
        found: dict[str, list[str]] = {"added": self.added, **{word: [] for word in words.values()}}
        for edit in self.applied:
            if edit.subject not in (PLAN, ORDER):
                found[words[edit.fields.get("status")]].append(edit.subject)
        return found

    def summary(self) -> str:
        return "; ".join(f"{word} {some(names)}" for word, names in self.changes().items() if names)

    def _held(self, subject: str) -> PlanEdit:
        return NO_EDIT if self.mode == "import" else self.state.held_edits.get(subject, NO_EDIT)

    def _add_todos(self) -> list[PlanEdit]:
        """An agent's new item comes in open and without its check. Those two follow as an edit."""
        new = [item for item in self.plan.todos if self.state.todos.find(item.todo_id) is None]
        self.added = [item.todo_id for item in new]
        drafts, edits = [], []
        for todo in map(self._draft, new):
            if self.mode == "review" and todo.status != "cancelled":
                fields: dict[str, Any] = {"verify": todo.verify} if todo.verify else {}
                if todo.status == "done":
                    fields["status"] = "done"
                if fields:
                    edits.append(PlanEdit(todo.todo_id, fields, [todo.todo_id], [todo.todo_id]))
                todo = todo._replace(status="open", verify=None, added_by="agent")
            drafts.append(todo)
        if drafts:
            todos.insert(self.state, drafts, self.tx.now)
        return edits

    def _draft(self, item: TodoItem) -> Todo:
        fields = {**self.items[item.todo_id].says, "text": item.text, "evidence": item.evidence}
        return todos.draft(item.text, self.tx.now, todo_id=item.todo_id)._replace(**fields)

    def _todo_edits(self, unproved: set[str], added: set[str]) -> list[PlanEdit]:
        texts = {item.todo_id: item.text for item in self.plan.todos}
        has_fixed_ids = self.plan.has_fixed_ids
        for name, item in self.before.items():
            if name not in texts:
                # An import removes nothing. But a tracker's closed items need no record to be known again.
                is_kept = self.mode == "import" and (name in self.state.todos or not has_fixed_ids)
                self.items[name] = (
                    item._replace(sections=()) if is_kept else comparing.as_removed(item, self.tx.now)
                )
        edits, ignored = [], []
        for name in (name for name in self.items if name not in added):
            held = self._held(name)
            if self.items[name] == self.before.get(name) and not held.fields:
                continue
            todo = self.state.todos.require(name)
            before = self.before[name].says if name in self.before else self._said_to_old_release(todo)
            fields = comparing.changed_fields(
                todo, before, self.items[name].says, texts.get(name, ""), held.fields
            )
            is_reopened = self.state.owed_ticks.get(name) is False  # the tick is loopx's own, and is to go
            if fields.get("status") == "done" and (name in unproved or is_reopened):
                del fields["status"]
                if not is_reopened:
                    ignored.append(name)
            if self.mode == "review" and todo.status != "open" and "status" not in fields:
                continue  # nothing would ever ask about it
            if fields:
                edits.append(PlanEdit(name, fields, [name], held.added))
        if ignored:
            self.notes.append(
                f"Ticked while an agent worked on it, which proves nothing, so still open: {some(ignored)}. "
                "If you did it yourself, use `loopx todo complete`."
            )
        return edits

    def _said_to_old_release(self, todo: Todo) -> dict[str, Any]:
        """Release 0.1 kept no record of an item, so all that the file says now counts as a change."""
        return {"after": [name for name in todo.after if name in self.replaced]}

    def _own_items(self) -> dict[str, PlanItem]:
        """A todo keeps the order of its first file when it is imported again, as from an export."""
        if self.mode != "import":
            return self.items
        homes = {name: self.state.plan_item(name) for name in self.items}
        return {name: self.items[name] for name, home in homes.items() if not home or home[0] == self.source}

    def _order_edit(self) -> PlanEdit | None:
        if self.document.order == self.old_document.order and self._held(ORDER) is NO_EDIT:
            return None
        return comparing.order_edit(self.state, self._own_items(), [*self._held(ORDER).added, *self.added])

    def _check_edit(self) -> PlanEdit | None:
        present, said, says = self.state.goal.verify, self.old_document.verify, self.document.verify
        wanted = self._held(PLAN).fields.get("verify", present)
        if says != said and wanted in (None, said):
            wanted = says
        elif says not in (said, wanted, None):
            self.notes.append(
                f"The goal keeps its own check, and not the plan's `{cut(says or '', 200)}`. "
                "`loopx goal set --verify` changes it."
            )
        return None if wanted == present else PlanEdit(PLAN, {"verify": wanted})

    def _additions_only(self, edits: list[PlanEdit]) -> list[PlanEdit]:
        """Todos keep what they have. They only learn of new and replaced items, and of their place."""
        kept, differing, new = [], [], set(self.added)
        for edit in edits:
            if edit.subject in (PLAN, ORDER):
                kept.append(edit)
                continue
            name, todo = edit.subject, self.state.todos.require(edit.subject)
            after = [*todo.after, *(other for other in edit.fields.get("after", ()) if other in new)]
            if todo.status == "open" and after != list(todo.after):
                kept.append(PlanEdit(name, {"after": after}))
            if edit.fields.keys() & {"text", "status", "priority", "verify"}:
                differing.append(name)
            # A run that follows the file later must still see these as changes.
            says = self.before[name].says if name in self.before else {}
            self.items[name] = self.items[name]._replace(says=says)
        if differing:
            self.notes.append(
                f"{len(differing)} items differ from the todos imported before, which stay as they are: "
                f"{some(differing)}. `loopx plan sync FILE` takes changes too."
            )
        return kept

    def _replace_old_todos(self) -> None:
        """What waited for a step of release 0.1, or held it up, passes to the task that has the step."""
        if not self.replaced:
            return
        state = self.state

        def renamed(names: Iterable[str]) -> list[str]:
            return list(dict.fromkeys(filter(None, (self.replaced.get(name, name) for name in names))))

        for gate in list(state.gates.values()):
            if blocks := [name for name in renamed(gate.blocks) if name not in self.replaced]:
                state.gates[gate.gate_id] = gate._replace(blocks=blocks)
        waiting = [todo for todo in state.todos.values() if not self.replaced.keys().isdisjoint(todo.after)]
        for todo in waiting:
            after = [name for name in renamed(todo.after) if name != todo.todo_id]
            todos.link(state, todo._replace(after=after))
        old = [state.todos[name] for name in self.replaced]
        todos.close_all(state, old, "cancelled", "No longer a todo of its own in the plan.", self.tx.now)
        self.notes.append(
            f"Todos that are now steps of a task, or context, and were cancelled: {len(old):,}."
        )

    def _must_wait(self, edits: list[PlanEdit]) -> set[str]:
        actor = self.tx.actor
        if self.mode == "review":
            removed = [name for name, item in self.items.items() if item.removed_at]
            return plan_review.must_wait(self.state, edits, removed, actor, self.tx.now)
        if actor.is_agent and any(e.subject == ORDER and set(e.blocks) - set(e.added) for e in edits):
            raise authority.refusal(actor, "change the order of their todos")
        return set()

    def _sync_gates(self) -> None:
        state = self.state
        for item in self.plan.gates:
            blocks = [name for name in item.blocks if name in state.todos]
            known = state.gates.find(item.gate_id)
            is_again = (
                known and known.decision == "withdrawn" and item.gate_id not in self.old_document.gate_ids
            )
            if (known is None or is_again) and (blocks or not item.blocks):
                state.gates[item.gate_id] = Gate(*item, asked_at=self.tx.now)._replace(blocks=blocks)
                self.gates_added += 1
        lifted = set(self.old_document.gate_ids).difference(self.document.gate_ids).intersection(state.gates)
        for name in sorted(lifted) if self.mode == "apply" else ():
            state.gates.archive(name, state.gates[name]._replace(decision="withdrawn"))
        if self.gates_added or lifted:
            state.touch(self.tx.now, plan=True)

    def _add_monitors(self) -> None:
        for item in self.plan.monitors:
            if self.state.monitors.find(item.monitor_id) is None:
                due = item._replace(due_at=item.due_at or self.tx.now)
                self.state.monitors[item.monitor_id] = Monitor(**due._asdict())
                self.monitors_added += 1
        if self.monitors_added:
            self.state.touch(self.tx.now, plan=True)

    def _reopen_goal(self) -> None:
        state = self.state
        returning = [edit.subject for edit in self.applied if edit.fields.get("status") == "open"]
        new = {name for name in [*self.added, *returning] if name in state.todos}
        if state.goal.status != "closed" or not new:
            return
        if self.tx.actor.is_agent and len(state.todos) > len(new):
            self.notes.append("The goal was closed with work still open, and stays closed.")
            return
        goals.set_status(state, "active", self.tx.now)
        self.notes.append("The goal was closed, and is open again for the new items.")
