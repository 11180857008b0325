"""The capability gate: a todo that lacks a capability becomes a repair, or a question for the owner."""

from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.records import OWNER_CAPABILITIES
from loopx.control_plane.model.verdict import Verdict

REPAIR_ATTEMPTS = 3


def capability_gate(situation: Situation, verdict: Verdict) -> Verdict:
    if verdict.code != "todo_runnable" or not verdict.subject:
        return verdict
    name = verdict.subject
    missing = situation.missing(situation.state.todos[name])
    if not missing:
        return verdict
    if owner_held := sorted(OWNER_CAPABILITIES.intersection(missing)):
        question = f"{name} needs {' and '.join(owner_held)}, which only the owner can give. Grant it?"
        return situation.ask_owner("capability", name, question)._replace(missing=missing)
    lacks = f"{name} needs {', '.join(missing)}"
    if situation.state.guard(name).failed_repairs >= REPAIR_ATTEMPTS:
        question = f"{lacks}, and {REPAIR_ATTEMPTS} repairs failed. Is it available now?"
        return situation.ask_owner("repair_failed", name, question)._replace(missing=missing)
    return Verdict("capability_missing", lacks, name, missing=missing)
