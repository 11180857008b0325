"""What agents are told: the brief of a turn, and the standing texts that lead to one."""

from collections.abc import Mapping
from typing import Any

from loopx.runtime.brief import writing
from loopx.runtime.brief.layout import Part, Quote, render
from loopx.runtime.brief.scene import Surroundings
from loopx.runtime.brief.writing import where
from loopx.runtime.context import Context

__all__ = ["HEARTBEAT", "SKILL", "Surroundings", "for_draft", "for_thread", "for_turn", "where"]

SKILL = """\
---
name: loopx
description: Work through this project's loopx goal one turn at a time. \
Use when asked to run, continue or check on the goal or plan.
---
<!-- Written by `loopx install`; `loopx uninstall` removes it. -->

loopx keeps the goal, its todos and its budget. It decides what is next; you do the work.

1. Once per session, run `loopx bind-agent-thread`.
2. Run `loopx quota should-run --begin-turn --format brief`. It prints the brief of your turn.
3. If the brief says to do no work, run any commands that it lists, tell the user why, and stop.
4. Do only the work in the brief. Report it with the brief's `loopx settle` command, adding
   `--begin-next --format brief`: that prints the next brief, so go to 3. After any other report, go to 2.

Only that command counts as a report. If it is refused, mend the cause and repeat it.

Answering gates and raising budgets is the user's. \
Add `--as-owner` only to pass on what they have just told you.
"""

HEARTBEAT = """\
Run: {command} --format brief
Follow the brief that it prints, and run its commands in order. \
If it says to do no work, do nothing else, and say nothing unless `loopx notify` printed something. \
Otherwise do that one turn of work, report it, and stop."""

DRAFT = """\
You are writing the plan for a long task. Study the project first: its layout, its habits, and how its tests \
run. Then write the plan, change nothing else, and end. The owner will read it before any of it is run."""

DRAFT_RULES = """\
- Cover the whole objective. Each task goes to a fresh agent that sees only the text above the first task \
and its own section, and has one turn. So name the files, and say what "done" looks like.
- Tasks run in order. Write "Depends on: Task 1" or "Dependencies: none" in a task that need not wait for \
all earlier ones.
- Give each task a check: one shell line, run in the project's root, that fails now and passes once the task \
is done. Use the project's real test runner, and name only tests that exist or that the task writes.
- The commands under "Validation Commands" must all pass at the end.
- Put what you could not settle under the title, as assumptions. Do not make tasks of them."""

DRAFT_FORM = """\
# Title

What this is for, and what every task needs to know: layout, conventions, assumptions.

## Validation Commands
- `make test`

## Tasks

### Task 1: Read the input
What to change, in which files, and why.
- [ ] A step
- [ ] Another step

verify: `make test-input`

### Task 2: Write the output
What to change, in which files, and why.
- [ ] A step

verify: `make test-output`"""


def for_turn(ctx: Context, packet: Mapping[str, Any], surroundings: Surroundings) -> str:
    """The prompt of a fresh agent whose turn is already open."""
    return writing.write(ctx, packet, surroundings, is_driven=True)


def for_thread(ctx: Context, packet: Mapping[str, Any], loopx: str) -> str:
    """Where the goal stands, for an agent that runs its own turns."""
    return writing.write(ctx, packet, Surroundings(loopx))


def for_draft(objective: str, file: str, surroundings: Surroundings) -> str:
    """The prompt of `plan draft`. There is no goal yet, and nothing to report."""
    parts: list[Part] = [DRAFT, Quote("The objective", objective, weight=8), Quote("The file to write", file)]
    if surroundings.instructions:
        parts.append(Quote("The owner's instructions", surroundings.instructions, weight=4))
    if surroundings.allowed is not None:
        parts.append(
            Quote("You may run only commands that begin with one of these", "\n".join(surroundings.allowed))
        )
    parts += [
        Quote("The form of a plan", DRAFT_FORM, weight=4),
        DRAFT_RULES,
        f"Last, run `{surroundings.loopx} plan show FILE`, and mend the file until it reads as you meant.",
        " ".join(filter(None, [*surroundings.notes, surroundings.advice])),
    ]
    return render(parts)
