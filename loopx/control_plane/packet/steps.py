"""The steps of `next_effect`: whole command lines, made of ids and never of users' text."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from loopx.control_plane.effect_program import EffectStep
from loopx.control_plane.model.records import MONITOR, OWNER_CAPABILITIES, Gate, Goal
from loopx.control_plane.transitions.quota import Overrun

WORK = EffectStep("work", "agent", on_failure="settle")


def next_effect(steps: Iterable[EffectStep]) -> dict[str, Any]:
    ordered = [step._asdict() | {"needs": list(step.needs)} for step in steps]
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

    def command(self, *words: str) -> str:
        state_dir = ["--state-dir", self.state_dir] if self.state_dir else []
        return shlex.join(["loopx", *words, "--goal-id", self.goal_id, *state_dir])

    def as_agent(self, *words: str) -> str:
        return self.command(*words, "--agent-id", self.agent_id)

    def should_run(self, *flags: str, kind: str = "should_run") -> EffectStep:
        words = [
            "quota",
            "should-run",
            *flags,
            *_declared(self.capabilities),
            *["--codex-app"] * self.codex_app,
        ]
        return EffectStep(kind, "agent", self.as_agent(*words))

    def begin_turn(self, turn_id: str, *flags: str, kind: str = "begin_turn") -> EffectStep:
        return self.should_run("--begin-turn", "--turn-instance-id", turn_id, *flags, kind=kind)

    def report(self, turn_id: str, subject: str) -> EffectStep:
        """The step that closes a turn on this subject."""
        turn = ("--turn-instance-id", turn_id)
        if subject.startswith(MONITOR):
            command = self.as_agent("monitor", "poll", subject.removeprefix(MONITOR), *turn)
            return EffectStep("monitor_poll", "agent", command, ["--result"], "fix_and_retry")
        command = self.as_agent("settle", *turn)
        return EffectStep("settle", "agent", command, ["--outcome", "--evidence"], "fix_and_retry")

    def spend(self, turn_id: str) -> EffectStep:
        command = self.as_agent("quota", "spend", "--turn-instance-id", turn_id)
        return EffectStep("quota_spend", "host", command, on_failure="retry")

    def probe(self, monitor_id: str) -> EffectStep:
        return EffectStep(
            "monitor_poll", "host", self.command("monitor", "poll", monitor_id), on_failure="continue"
        )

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
