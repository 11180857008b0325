"""What a change comes to, in a sentence. Each is filled in from the command's result."""

from collections.abc import Mapping
from typing import Any

GOAL_IS = "The goal {goal_id} is {status}."
TODO_IS = "{todo_id} is {status}."
SENTENCES = {
    **dict.fromkeys(("goal pause", "goal resume", "goal reopen", "goal close"), GOAL_IS),
    **dict.fromkeys(("todo cancel", "todo reopen"), TODO_IS),
    "todo add": "Added {todo_id}.",
    "lesson add": "Added {lesson_id}. Every later turn is told it.",
    "lesson remove": "Removed {lesson_id}.",
    "monitor add": "Added {monitor_id}.",
    "monitor remove": "Removed {monitor_id}.",
    "gate ask": "Asked the owner, as {gate_id}.",
    "gate answer": "{gate_id} is {decision}.",
    "inbox send": "Sent {message_id}. The next turn answers it, and `loopx inbox list` shows how.",
    "quota void": "The turn {turn_instance_id} is no longer charged.",
    "export": "Wrote {output}",
    "revert": "{todo_id} is undone on {to_merge}, and is now {status}.",
}


def sentence(name: str, result: Mapping[str, Any]) -> str:
    if result.get("added") is False:
        return f"Nothing was added: {result[f'{_noun(name)}_id']} is the same."
    if result.get("removed") is False:
        return f"{result[f'{_noun(name)}_id']} was gone already."
    left_open = f" Work left open: {result['left_open']}." if result.get("left_open") else ""
    return SENTENCES[name].format_map(result) + left_open


def _noun(name: str) -> str:
    return "message" if name == "inbox send" else name.partition(" ")[0]
