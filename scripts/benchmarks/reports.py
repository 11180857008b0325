"""`report` and `log` on a goal of 1,000 turns, each with a commit, a transcript and notes in the journal."""

from functools import partial
from pathlib import Path

from loopx.agents import transcript
from loopx.agents.events import Said, ToolCall
from loopx.commands import Context, episode, quota, settlement
from loopx.control_plane.model.records import Landed
from loopx.runtime import runs
from loopx.system import git
from scripts.benchmarks.states import BUILDERS, add_todos
from scripts.benchmarks.timing import figure, heading, loopx, medians, ratio, timed

TURNS, WORKERS, CALLS, NOTES = 1000, 4, 40, 20
IDENTITY = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "commit.gpgSign=false")


class Lander:
    """It commits as a run would, but with no worktree or agent, so that the state is built in minutes."""

    landed_by = None
    check = None

    def __init__(self, project, number):
        self.project, self.number = str(project), number

    def prove(self, report, todo):
        return self

    def land(self):
        cases = "".join(f"CASE_{self.number}_{line} = parse('{line} cups of flour')\n" for line in range(40))
        Path(self.project, f"cases_{self.number % 50}.py").write_text(cases)
        git.run(self.project, "add", "*.py")
        git.run(self.project, *IDENTITY, "commit", "--message", f"Handle case {self.number}")
        return Landed(git.line(self.project, "rev-parse", "HEAD"), [] if self.number % 100 else ["flaky"])

    def abandon(self):
        pass


def _landed(ctx, count):
    git.run(ctx.cwd, "init", "--initial-branch=main")
    git.run(ctx.cwd, *IDENTITY, "commit", "--allow-empty", "--message", "Start")
    git.run(ctx.cwd, "switch", "--create", "loopx/g")
    with ctx.write() as tx:
        tx.state.goal = tx.state.goal._replace(branch="loopx/g")
        tx.commit("goal.branch")
    add_todos(ctx, count, chain=1)
    folder = Path(runs.folder(ctx, ctx.peek()))
    folder.mkdir(parents=True)
    output = "tests/test_cases.py::test_case <Quantity 2 cups> PASSED\n" * 20
    for number in range(count):
        worker = Context(cwd=ctx.cwd, agent_id=f"default-{number % WORKERS + 1}")
        name = quota.should_run(worker, begin_turn=True, host=["claude"])["turn"]["turn_instance_id"]
        calls = [
            ToolCall("", "", f"pytest -k case_{call}", False, False, True, output) for call in range(CALLS)
        ]
        transcript.append(str(folder / f"{name}{runs.TRANSCRIPT}"), [Said("I will run the tests."), *calls])
        for note in range(NOTES):
            episode.note(worker, "act", f"pytest -k case_{note}")
        landing = worker.derive(prover=Lander(ctx.cwd, number))
        assert settlement.settle(landing, outcome="done", evidence="40 cases pass", cost_usd=0.3)["ok"]
    git.run(ctx.cwd, "switch", "main")


BUILDERS["landed"] = _landed


def reports(states):
    heading(f"The owner's view of {TURNS:,} turns")
    short, long = states.get("landed", 30), states.get("landed", TURNS)
    lines = ("report --format text", "report --format json", "report --markdown", "report --html report.html")
    times = medians({line: partial(timed, loopx, line, long) for line in (*lines, "log 1")})
    for line in lines:
        figure(line, times[line], "ms", 3000)
    figure("the page", (long / "report.html").stat().st_size / 1e6, "MB")
    figure("log 1, the oldest turn", times["log 1"], "ms")
    times = medians(
        {"30 turns": partial(timed, loopx, "log", short), "log": partial(timed, loopx, "log", long)}
    )
    ratio(times, "log", "30 turns", 1.5)
