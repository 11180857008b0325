"""Who is calling, and on which goal in which store."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, Unpack

from loopx.control_plane.model import values
from loopx.control_plane.model.records import Goal
from loopx.control_plane.model.state import State
from loopx.control_plane.transitions import authority
from loopx.control_plane.transitions.authority import Actor, OwnerAct
from loopx.errors import LoopxError, needs_extra, usage
from loopx.runtime import threads
from loopx.runtime.transaction import Transaction
from loopx.store import discovery
from loopx.store.files import FileStore
from loopx.store.protocol import Ledger, Store
from loopx.system import settings

if TYPE_CHECKING:
    from loopx.control_plane.shapes import Check
    from loopx.runtime.proving import Finisher, Prover


class Driven(NamedTuple):
    """The agent for which the driver is carrying a command out. None of this hangs on the environment."""

    turn_id: str
    agent_id: str
    has_shell: bool
    state_directory: str
    project: str  # the owner's checkout
    root: str  # where it works
    checked: "Check | None" = None  # the result of a check that an agent wrote, from its own shell


class Circumstances(TypedDict, total=False):
    dry_run: bool
    as_owner: bool
    now: str | None
    cwd: str | os.PathLike[str] | None
    store_url: str | None
    via: Literal["call", "mcp", "driver"]
    driven: Driven | None
    prover: "Prover | None"
    finisher: "Finisher | None"


class Options(Circumstances, total=False):
    state_dir: str | os.PathLike[str] | None
    goal_id: str | None
    agent_id: str | None


def _setting(
    given: str | None, flag: str, variable: settings.Variable, check: Callable[[str], object]
) -> str | None:
    value = given if given is not None else settings.variable(variable)
    if value is not None:
        with values.about(flag if given is not None else variable):
            check(values.unicode(value))
    return value


class Context:
    """The common options. Whatever is left out comes from the environment or is discovered, on each call."""

    def __init__(
        self,
        state_dir: str | os.PathLike[str] | None = None,
        goal_id: str | None = None,
        agent_id: str | None = None,
        **given: Unpack[Circumstances],
    ) -> None:
        if unknown := given.keys() - Circumstances.__optional_keys__:
            raise TypeError(f"Context takes no argument {min(unknown)}")
        self._options: Options = {"state_dir": state_dir, "goal_id": goal_id, "agent_id": agent_id, **given}
        self.dry_run, self.as_owner = given.get("dry_run", False), given.get("as_owner", False)
        self.via = given.get("via", "call")
        self.cwd = os.path.abspath(given.get("cwd") or ".")
        if state_dir is None:
            directory = _setting(None, "", "LOOPX_STATE_DIR", values.system_text)
        else:  # packets repeat the flag, so it has a tighter limit
            directory = _setting(os.fspath(state_dir), "--state-dir", "LOOPX_STATE_DIR", values.path)
        self.named_directory = directory and os.path.abspath(
            os.path.join(self.cwd, os.path.expanduser(directory))
        )
        self.named_goal = _setting(goal_id, "--goal-id", "LOOPX_GOAL_ID", values.identifier)
        self.named_agent = _setting(agent_id, "--agent-id", "LOOPX_AGENT_ID", values.identifier)
        self.explicit_agent = agent_id
        self.driven_turn = (
            None if self.via == "driver" else _setting(None, "", "LOOPX_TURN_ID", values.foreign_id)
        )
        self.driven = given.get("driven")
        self.prover, self.finisher = given.get("prover"), given.get("finisher")
        if self.driven:
            self.driven_turn, self.named_agent = self.driven.turn_id, self.driven.agent_id
        store_url = given.get("store_url")
        self.store_url = (settings.variable("LOOPX_STORE") or "") if store_url is None else store_url
        moment = _setting(given.get("now"), "now", "LOOPX_NOW", values.instant)
        self.fixed_time = values.instant(moment) if moment else None
        self.cleanup = ExitStack()
        self._preview: Transaction | None = None
        self._ambiguity: LoopxError | None = None  # set where the goal was only good enough for reading

    def derive(self, **options: Unpack[Options]) -> "Context":
        """A new context with these options changed, and nothing remembered."""
        merged: Options = {**self._options, **options}
        return Context(**merged)

    @cached_property
    def _nearest(self) -> discovery.Found | None:
        return discovery.nearest(self.cwd)

    @cached_property
    def directory(self) -> str:
        if self.driven:
            return self.driven.state_directory
        return self.named_directory or (self._nearest.state if self._nearest else discovery.user_directory())

    @property
    def explicit_directory(self) -> str | None:
        return self.named_directory if self._options.get("state_dir") and not self.store_url else None

    @cached_property
    def store(self) -> Store:
        if not self.store_url:
            return FileStore(self.directory)
        if not self.store_url.startswith(("postgresql://", "postgres://")):
            raise usage("LOOPX_STORE is not a postgresql:// URL", "Correct it, or unset it to use files.")
        with needs_extra("postgres"):
            from loopx.store.postgres import PostgresStore
        return PostgresStore(self.store_url)

    @cached_property
    def goal_id(self) -> str:
        if self.named_goal:
            return self.named_goal
        names = self.store.goal_ids()
        if not names:
            raise LoopxError("goal_not_found", "there is no goal yet", "Run `loopx init --objective TEXT`.")
        if len(names) == 1:
            return names[0]
        goals = [self.for_goal(name).peek() for name in names]
        here = [goal for goal in goals if self._is_near(goal)]
        return self.choose(here or goals)

    def _is_near(self, goal: Goal) -> bool:
        project = goal.root or self.holding_project or goal.origin
        return bool(project) and discovery.is_in_project(self.cwd, project)

    def choose(self, goals: list[Goal]) -> str:
        """The only unclosed goal. If all are closed, the latest, for reading."""
        unclosed = [goal for goal in goals if goal.status != "closed"]
        names = [goal.goal_id for goal in unclosed or goals]
        if len(names) == 1:
            return names[0]
        message = f"there are {len(names)} goals: {', '.join(names[:10])}"
        self._ambiguity = LoopxError("goal_ambiguous", message, "Name one with --goal-id or LOOPX_GOAL_ID.")
        if unclosed:
            raise self._ambiguity
        return max(names, key=self._last_change)

    def _last_change(self, goal_id: str) -> tuple[float, float]:
        with self.for_goal(goal_id).read() as tx:
            return tx.state.totals.changed_at, tx.state.goal.created_at

    def for_goal(self, goal_id: str) -> "Context":
        other = self.derive(goal_id=goal_id)
        other.store = self.store
        return other

    def each_goal(self) -> "list[Context]":
        """The named goal, or else all of them."""
        return [self] if self.named_goal else [self.for_goal(name) for name in self.store.goal_ids()]

    def peek(self) -> Goal:
        with self.read() as tx:
            return tx.state.goal

    def clock(self, source: Store | Ledger) -> float:
        return self.fixed_time or round(source.clock(), 3)

    def project_root(self, goal: Goal) -> str:
        """Where probes run. A goal kept inside its project follows the project when that moves."""
        if self.driven and not self.holding_project:
            return self.driven.project
        if goal.root and not self.store_url and os.path.isdir(goal.root):
            return goal.root
        return self.holding_project or discovery.worktree(self.cwd) or self.cwd

    @property
    def holding_project(self) -> str | None:
        """The project whose `.loopx` is, or names, the state directory."""
        if self.store_url:
            return None
        if os.path.basename(self.directory) == discovery.NAME:
            return os.path.dirname(self.directory)
        return self._nearest.project if self._nearest and self._nearest.state == self.directory else None

    def work_root(self, goal: Goal) -> str:
        """Where this caller's checks run: the project root, in the caller's own worktree of it."""
        if self.driven:
            return self.driven.root
        return discovery.in_worktree_of(self.cwd, self.project_root(goal))

    def actor(self, state: State | None = None, *, is_writing: bool = False) -> Actor:
        """Who is calling. Without a goal's state, a thread that is bound to any goal here is an agent's."""
        if self.driven:
            return Actor(self.driven.agent_id, is_agent=True, has_shell=self.driven.has_shell)
        bound = threads.bound_agent(state) if state else self._bound_anywhere()
        if state and is_writing and bound is None:  # or it could change the other goals as their owner
            bound = self._bound_anywhere(other_than=self.goal_id)
        is_confined = bool(self.driven_turn) or self.via == "mcp"
        return Actor(
            self.named_agent or bound or "default",
            is_agent=is_confined or (bound is not None and not self.as_owner),
            # The driver and the MCP server are outside an agent's sandbox. Some hosts allow it no shell.
            has_shell=self.via == "call" and not settings.variable("LOOPX_OWNER_CHECKS_ONLY"),
            can_relay=not is_confined,
        )

    def _bound_anywhere(self, other_than: str = "") -> str | None:
        if not threads.is_in_a_host():
            return None
        # With no state yet, or a damaged goal, the command itself says what is wrong.
        with suppress(LoopxError):
            for name in (name for name in self.store.goal_ids() if name != other_than):
                with suppress(LoopxError), self.store.open(name, write=False) as ledger:
                    if agent_id := threads.bound_agent(State(ledger)):
                        return agent_id
        return None

    def require_owner(self, act: OwnerAct) -> None:
        authority.require_owner(self.actor(), act)

    def turn_id(self, named: str | None) -> str | None:
        """The turn that a command is about. A driven agent has just the one that was opened for it."""
        if self.driven_turn and named not in (None, self.driven_turn):
            self.require_owner("take another turn than the one that was opened for it")
        return named or self.driven_turn

    def read(self) -> AbstractContextManager[Transaction]:
        return self.open(write=False)

    def write(self) -> AbstractContextManager[Transaction]:
        return self.open(write=True)

    @contextmanager
    def open(self, *, write: bool) -> Iterator[Transaction]:
        goal_id = self.goal_id
        if write and self._ambiguity:
            raise self._ambiguity
        if self.dry_run:  # one draft for the whole command, so that later steps see the earlier ones
            self._preview = self._preview or self.cleanup.enter_context(self._open(goal_id, write=False))
            yield self._preview
        else:
            with self._open(goal_id, write=write) as tx:
                yield tx

    @contextmanager
    def _open(self, goal_id: str, *, write: bool) -> Iterator[Transaction]:
        with self.store.open(goal_id, write=write) as ledger:
            tx = Transaction(self, ledger, is_writing=write or self.dry_run)
            try:
                yield tx
            finally:
                ledger.has_draft |= bool(tx.state.changes)
