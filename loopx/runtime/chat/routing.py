"""What a message asks for, and of which goal. If that is in doubt, loopx says so and does nothing."""

import re
from collections.abc import Collection
from typing import NamedTuple, cast, get_args

from loopx.channels.chat import Heard
from loopx.control_plane.model.values import MINUTE
from loopx.runtime.chat.mailbox import Listener, Mailbox, Topic, Verb

AWAY_AFTER = 3 * MINUTE
COMMAND = re.compile(r"[/!]([A-Za-z]+)(?:@\w+)?(?:\s+(.*))?", re.DOTALL)  # Telegram may add the bot's name
COMMANDS = [verb for verb in get_args(Verb) if verb != "say"]
FOR_ALL_GOALS = ("status", "pause", "resume")
HELP = (
    "Write to steer the goal, or reply to a question to answer it. In such a reply, {0}approve and {0}reject "
    "decide it. {0}status, {0}pause and {0}resume work at any time."
)


class Unclear(Exception):
    """Holds what to tell the sender."""


class Router(NamedTuple):
    box: Mailbox
    present: Collection[str]  # the keys of the goals that this process syncs
    sign: str
    now: float

    def take(self, message: Heard) -> None:
        """Turn an allowed sender's message into orders for goals, or else into a response."""
        no_topic: Topic = {"goal": "", "gate_id": "", "anchor": message.anchor}
        parent = self.box.topics.get(message.parent, no_topic)
        try:
            named, text = self._addressee(message.text.strip())
            verb, text = self._intent(text)
            if verb in FOR_ALL_GOALS:
                named = named or self._named(text)
            goal = named or self.box.listeners.get(parent["goal"])
            gate_id = parent["gate_id"] if goal and goal["key"] == parent["goal"] else ""
            if verb in ("approve", "reject") and not gate_id:
                raise Unclear(f"Nothing was done. Send {self.sign}{verb} as a reply to the question.")
            if parent["goal"] and not goal:
                raise Unclear("Nothing was done: that goal has not synced with this chat for a month.")
            goals = [goal] if goal else self._unnamed(to_all=verb in FOR_ALL_GOALS and not text)
        except Unclear as unclear:
            if not any(post["text"] == str(unclear) for post in self.box.responses):  # once for a backlog
                self.box.respond(message.message_id, no_topic, str(unclear))
            return
        for one in goals:
            topic: Topic = {"goal": one["key"], "gate_id": gate_id, "anchor": message.anchor}
            if len(goals) == 1:
                self.box.topics[message.message_id] = topic
            self._queue(message.message_id, topic, verb, text)

    def _queue(self, message_id: str, topic: Topic, verb: Verb, text: str) -> None:
        goal = self.box.listeners[topic["goal"]]
        if goal["is_closed"] and goal["key"] not in self.present:
            self.box.respond(message_id, topic, "Nothing was done: the goal is closed.")
            return
        self.box.orders.append({"message_id": message_id, "topic": topic, "verb": verb, "text": text})
        if self.now > goal["seen_at"] + AWAY_AFTER:
            self.box.respond(message_id, topic, "Kept for the goal's next run or sync.")

    def _named(self, name: str) -> Listener | None:
        return next((one for one in self.box.listeners.values() if one["name"].lower() == name.lower()), None)

    def _addressee(self, text: str) -> tuple[Listener | None, str]:
        name, colon, rest = text.partition(":")
        named = self._named(name) if colon and rest[:1].isspace() else None
        return (named, rest.strip()) if named else (None, text)

    def _intent(self, text: str) -> tuple[Verb, str]:
        if not text:
            raise Unclear("Nothing was done: loopx reads only text.")
        if match := COMMAND.fullmatch(text):
            if match[1].lower() in COMMANDS:
                return cast(Verb, match[1].lower()), match[2] or ""
            if not match[2]:  # with more words it is a sentence, such as "/tmp is full"
                raise Unclear(HELP.format(self.sign))
        return "say", text

    def _unnamed(self, *, to_all: bool) -> list[Listener]:
        here = [one for one in self.box.listeners.values() if one["key"] in self.present]
        goals = self.box.listening(self.now) or here[-1:]
        if not goals:
            raise Unclear("Nothing was done: no goal was listening when you wrote.")
        if len(goals) > 1 and not to_all:
            names = ", ".join(f"{one['name']} (in {one['project']})" for one in goals)
            raise Unclear(
                f"Nothing was done: several goals listen here: {names}. Reply to a message of the one that "
                f'you mean, or start with its name, as in "{goals[0]["name"]}: your text".'
            )
        return goals
