"""The packet: every field is derived from the one verdict, so no two can disagree."""

from typing import TYPE_CHECKING, Literal

from loopx import json_bytes
from loopx.control_plane.interpreters.derived_gates import open_gates
from loopx.control_plane.interpreters.situation import Situation
from loopx.control_plane.model.values import cut, iso
from loopx.control_plane.model.verdict import Verdict
from loopx.control_plane.packet import notices, program, scheduler, work
from loopx.control_plane.packet.program import NextTurn
from loopx.control_plane.packet.steps import Caller, next_effect
from loopx.control_plane.packet.work import FULL_SIZE, Size
from loopx.control_plane.transitions import quota, turns

if TYPE_CHECKING:
    from loopx.control_plane.shapes import InteractionContract, OpenTurn, Packet

SCHEMA_VERSION = 1
MOST_BYTES = 7900
TARGET_BYTES = 2950  # under 3,000 with room for what a command adds
SIZES = (FULL_SIZE, Size(500, 160, 2), Size(300, 100, 1), Size(160, 60, 1))
LAST_RESORT = Size(20, 10, 1)  # for ids, paths and escapes that are all at their limits


def packet(situation: Situation, verdict: Verdict, caller: Caller, next_turn: NextTurn) -> "Packet":
    """The fullest packet that fits."""
    builder = _Builder(situation, verdict, caller, next_turn)
    for size in SIZES:
        result = builder.build(size)
        if (length := len(json_bytes.dumps(result))) <= TARGET_BYTES:
            break
    return builder.build(LAST_RESORT) if length > MOST_BYTES else result


class _Builder:
    """Finds once what takes a scan, and is the same at every size."""

    def __init__(self, situation: Situation, verdict: Verdict, caller: Caller, next_turn: NextTurn) -> None:
        self.situation, self.verdict, self.caller, self.next_turn = situation, verdict, caller, next_turn
        state, now = situation.state, situation.now
        found = open_gates(state, now, caller.capabilities)
        own = {verdict.gate.gate_id: verdict.gate} if verdict.gate else {}
        self.gates, self.unlisted_gates = list((own | found.gates).values()), found.unlisted
        self.standing = notices.standing(state, caller, self.gates, now)
        self.notify = not caller.is_driven and bool(notices.untold(state, self.standing, now))
        self.blocked = work.blocked_by_capability(situation)
        self.hint = scheduler.hint(situation, verdict, codex_app=caller.codex_app)

    def build(self, size: Size) -> "Packet":
        situation, verdict, caller = self.situation, self.verdict, self.caller
        state, row, runs = situation.state, verdict.row, verdict.should_run
        selected_todo, subject = work.describe(state, verdict, caller, size) if runs else (None, None)
        steps = [
            *program.host_steps(situation, verdict, caller, self.hint, notify=self.notify, most=size.items),
            *program.turn_steps(situation, verdict, caller, self.gates[: size.items], self.next_turn),
        ]
        return {
            "ok": True,
            "should_run": runs,
            "decision": row.decision,
            "effective_action": row.effective_action,
            "state": row.state,
            "turn": self._turn() if runs else None,
            "reason_code": verdict.code,
            "reason": cut(verdict.reason, max(size.text_bytes, 120)),
            "recommended_action": row.advice,
            "goal_id": caller.goal_id,
            "agent_id": caller.agent_id,
            "objective": cut(state.goal.objective, size.text_bytes),
            "schema_version": SCHEMA_VERSION,
            "selected_todo": selected_todo,
            "subject": subject,
            "quota": quota.report(
                state, situation.now, verdict.until if verdict.code == "quota_wait" else None
            ),
            "capability_gate": work.capability_gate(situation, verdict, self.blocked, size),
            "work_lane_contract": {
                "lane": row.lane,
                "obligation": row.effective_action if runs else "none",
                "must_attempt_work": runs,
            },
            "interaction_contract": self._interaction(size),
            "scheduler_hint": self.hint,
            "episode": work.episode_facts(state, work.episode_subject(verdict), size),
            "next_effect": next_effect(steps),
        }

    def _turn(self) -> "OpenTurn | None":
        state = self.situation.state
        if (turn := state.turn_of(self.caller.agent_id)) is None:
            return None
        return {
            "turn_instance_id": turn.turn_instance_id,
            "effect_id": turns.identity(self.caller.goal_id, turn).effect_id,
            "expires_at": iso(state.expiry(turn)),
        }

    def _interaction(self, size: Size) -> "InteractionContract":
        runs, shown = self.verdict.should_run, self.standing[: size.items]
        mode: Literal["deliver", "user_gate", "quiet"] = "deliver" if runs else "quiet"
        if self.verdict.row.decision == "gate":
            mode = "user_gate"
        return {
            "mode": mode,
            "user_channel": {
                "action_required": bool(shown),
                "notify": "NOTIFY" if self.notify else "DONT_NOTIFY",
                "actions": [
                    {"id": notice.key, "text": cut(notice.text, size.text_bytes)} for notice in shown
                ],
                "total": len(self.standing) + self.unlisted_gates,
            },
            "agent_channel": {"must_attempt": runs, "delivery_allowed": runs, "quiet_noop_allowed": not runs},
        }
