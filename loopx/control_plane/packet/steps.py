"""The steps of `next_effect`: whole command lines, made of ids and never of users' text."""

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from loopx.control_plane.effect_records import EffectStep
from loopx.control_plane.model.records import OWNER_CAPABILITIES, Gate, Goal, Monitor
from loopx.control_plane.model.vocabulary import EffectKind
from loopx.control_plane.transitions.quota import Overrun
from loopx.control_plane.transitions.subjects.kinds import kind_of

if TYPE_CHECKING:
    from loopx.control_plane.shapes import NextEffect, Step

WORK = EffectStep("work", "agent", on_failure="settle")


def next_effect(steps: Iterable[EffectStep]) -> "NextEffect":
    ordered: list[Step] = [
        {
            "kind": step.kind,
            "owner": step.owner,
            "command": step.command,
            "needs": list(step.needs),
            "on_failure": step.on_failure,
        }
        for step in steps
    ]
    return {"execution_mode": "serial" if ordered else "none", "ordered_steps": ordered}


def _declared(capabilities: Iterable[str]) -> list[str]:
    return [word for name in capabilities for word in ("--available-capability", name)]


class Caller(NamedTuple):
    """What a command must carry to act for the same caller on the same state."""

    goal_id: str
    agent_id: str
    state_dir: str | None = None
    capabilities: Sequence[str] = ()
    codex_app: bool = False
    closes_goal: bool = False
    is_driven: bool = False  # an agent that `loopx run` started for one turn

    def command(self, *words: str) -> str:
        state_dir = ["--state-dir", self.state_dir] if self.state_dir else []
        return shlex.join(["loopx", *words, "--goal-id", self.goal_id, *state_dir])

    def as_agent(self, *words: str) -> str:
        return self.command(*words, "--agent-id", self.agent_id)

    def should_run(self, *flags: str, kind: EffectKind = "should_run") -> EffectStep:
        words = ["quota", "should-run", *flags, *_declared(self.capabilities)]
        if self.codex_app:
            words.append("--codex-app")
        if self.closes_goal:
            words.append("--close-when-finished")
        return EffectStep(kind, "agent", self.as_agent(*words))

    def begin_turn(self, turn_id: str, *flags: str, kind: EffectKind = "begin_turn") -> EffectStep:
        return self.should_run("--begin-turn", "--turn-instance-id", turn_id, *flags, kind=kind)

    def report(self, turn_id: str, subject: str) -> EffectStep:
        """The step that closes a turn on this subject."""
        report = kind_of(subject).report_command(subject)
        command = self.as_agent(*report.words, "--turn-instance-id", turn_id)
        return EffectStep(report.kind, "agent", command, report.needs, "fix_and_retry")

    def spend(self, turn_id: str) -> EffectStep:
        command = self.as_agent("quota", "spend", "--turn-instance-id", turn_id)
        return EffectStep("quota_spend", "host", command, on_failure="retry")

    def probe(self, monitor: Monitor) -> EffectStep:
        key = f"{monitor.monitor_id}@{monitor.due_at:.3f}"
        command = self.command("monitor", "poll", monitor.monitor_id, "--idempotency-key", key)
        return EffectStep("monitor_poll", "host", command, on_failure="continue")

    def close_goal(self) -> EffectStep:
        command = self.command("goal", "close", "--if-finished")
        return EffectStep("close_goal", "host", command, on_failure="continue")

    def notify(self) -> EffectStep:
        # So that the owner is not asked for what this agent already has.
        flags = _declared(sorted(OWNER_CAPABILITIES.intersection(self.capabilities)))
        return EffectStep("notify", "host", self.command("notify", *flags), on_failure="continue")

    def scheduler_ack(self, token: str, rule: str) -> EffectStep:
        ack = self.as_agent("scheduler", "ack", "--reset-token", token, "--applied-rrule", rule)
        fail = self.as_agent("scheduler", "fail", "--reset-token", token, "--applied-rrule", rule)
        return EffectStep("scheduler_ack", "host", ack, on_failure=fail)

    def answer_gate(self, gate: Gate) -> EffectStep:
        return EffectStep("answer_gate", "user", self.command("gate", "answer", gate.gate_id), ["--approve"])

    def raise_budget(self, overruns: Iterable[Overrun]) -> EffectStep:
        flags = (word for overrun in overruns for word in (overrun.flag, overrun.raised))
        return EffectStep("raise_budget", "user", self.command("goal", "set", *flags))

    def resume(self, goal: Goal) -> EffectStep:
        words = ["resume"] if goal.compute else ["set", "--compute", "1"]
        return EffectStep("resume_goal", "user", self.command("goal", *words))
