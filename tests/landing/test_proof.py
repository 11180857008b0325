"""What has passed keeps passing; what deserves a look is flagged; and a review comes before closing."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.hosts.support import posix_only, settings_file
from tests.landing.project import BRANCH, CHECK, DONE

pytestmark = posix_only
BREAK = "echo BROKEN > a.txt"


def test_a_done_that_breaks_the_goals_check_is_refused(project):
    project("goal set --verify", CHECK)
    project.todo("one", f"{BREAK}; loopx check > $OUT/checked; {DONE} > $OUT/no")
    project.run("--once")
    assert not project.answer("checked")["ok"]
    assert "BROKEN" in project.answer("no")["check"]["output"]
    assert project.landed() == []


def test_it_is_refused_in_the_owners_tree_too_even_after_a_turn_left_it_red(project):
    project("goal set --verify", CHECK)
    project.add("a")
    for _ in range(2):
        project("run --once --no-git --agent-cmd", f"{BREAK}; {DONE}")
    assert project.shown("todo-1")["status"] == "open"


def test_closing_in_the_owners_tree_does_not_check_the_last_todos_files_again(project):
    project("goal set --verify 'echo goal >> $OUT/checks'")
    for name in ("one", "two"):
        project.todo(
            name, f"touch {name}; {DONE}", f"--verify 'test -f {name} && echo {name} >> $OUT/checks'"
        )
    project("run --no-git --agent-cmd", 'sh "$OUT/agent.sh"')
    assert project.said("checks").split() == ["goal", "one", "goal", "two", "goal", "one"]


def test_in_the_owners_tree_it_binds_once_it_has_passed_as_a_todos_own_check(project):
    project.commit({"a.txt": "BROKEN\n"})
    project("goal set --verify", CHECK)
    project.todo("mend", f"echo fine > a.txt; {DONE}", f'--verify "{CHECK}"')
    project.todo("break", f"{BREAK}; {DONE}")
    project("run --max-turns 2 --no-git --agent-cmd", 'sh "$OUT/agent.sh"')
    assert [project.shown(name)["status"] for name in ("mend", "break")] == ["done", "open"]


@pytest.mark.parametrize("where", ["--git", "--no-git"])
def test_a_passing_check_does_not_overrule_an_agent_that_reported_more_to_do(project, where):
    project.add("a", "--verify 'test -s part'")
    agent = 'echo >> part; echo one >> "$OUT/turns"; loopx settle --outcome progress --evidence $$'
    project(f"run --max-turns 2 {where} --agent-cmd", agent)
    assert (project.turns(), project.shown("todo-1")["status"]) == (["one", "one"], "open")


@pytest.mark.parametrize("how", ["flag", "file"])
def test_verify_each_can_be_lifted(project, how):
    project("goal set --verify", CHECK)
    project.todo("one", f"{BREAK}; {DONE}")
    settings_file(project, "verify-each = false" if how == "file" else "")
    project.run("--once --no-verify-each" if how == "flag" else "--once")
    assert project.landed() == ["Do one"]
    assert project("goal show")["goal"]["status"] == "active"


def test_a_check_that_fails_at_the_start_binds_from_its_first_pass(project):
    project.commit({"a.txt": "BROKEN\n"})
    project("goal set --verify", CHECK)
    project.todo("aside", f"touch aside.txt; {DONE}")
    project.todo("mend", f"echo fine > a.txt; {DONE}")
    project.todo("again", f"{BREAK}; {DONE}")
    project.run("--max-turns 3")
    assert project.landed() == ["Do aside", "Do mend"]


def test_a_test_first_plan_lands_red_only_with_tests_alone(project):
    project("goal set --verify", "for one in tests/*.sh; do [ ! -f $one ] || sh $one || exit 1; done")
    test = "mkdir tests; echo 'test -f made' > tests/made.sh"
    project.todo("test", f"{test}; touch x; {DONE} --expect-red > $OUT/no; rm x; {DONE} --expect-red")
    project.todo("make", f"touch made; {DONE}")
    project.todo("spoil", f"rm made; {DONE}")
    project.run("--max-turns 3")
    assert "tests alone" in project.answer("no")["error"]["message"]
    assert project.landed() == ["Do test", "Do make"]
    assert [project.shown(name)["flags"] for name in ("test", "make")] == [["red"], []]


def test_flags_name_what_deserves_a_look(project):
    project.commit({"tests/test_a.py": "assert 1\n"})
    project("goal set --verify", "! rm $OUT/fail-once")
    project.todo("idle", DONE)
    project.todo("weaken", f"echo pass > tests/test_a.py; {DONE}")
    project.todo("flake", f"touch flake.txt $OUT/fail-once; {DONE}")
    project.todo("edit", f"loopx todo update edit --text Less; touch e; {DONE}")
    assert project.run()["stopped"] == "goal_closed"
    flags = [project.shown(name)["flags"] for name in ("idle", "weaken", "flake", "edit")]
    assert flags == [["no_change"], ["tests_changed"], ["flaky"], ["rewritten"]]


def test_a_protected_path_is_refused(project):
    project.todo("one", f"echo x > a.txt; touch ok; {DONE} > $OUT/no; git checkout a.txt; {DONE}")
    project.run("--protect 'a.*'")
    assert "a.txt" in project.answer("no")["error"]["message"]
    assert (project.landed(), project.on_branch("a.txt")) == (["Do one"], "a")


def test_a_starting_check_that_times_out_stops_the_run_unpaid(project):
    project("goal set --verify 'sleep 30' --check-timeout 1s")
    project.todo("one", DONE)
    assert project.run().code == "check_too_slow"
    assert project.used()["turns"] == 0


def with_a_regression(project):
    project.todo("one", f"touch one.txt; {DONE}", "--verify 'test -f one.txt'")
    project.todo("two", f"rm one.txt; {DONE}")


@pytest.mark.parametrize(("decision", "turns"), [("--approve", 2), ("--reject", 3)])
def test_without_reviews_the_owner_judges_a_check_that_stopped_passing(project, decision, turns):
    with_a_regression(project)
    project.run("--max-turns 2")
    assert project.shown("one")["flags"] == ["regressed"]
    [gate] = project("gate list")["gates"]
    project(f"gate answer {gate['gate_id']} {decision}")
    assert project.run()["stopped"] == "goal_closed"
    assert len(project.turns()) == turns


def test_a_reviewer_has_the_flags_and_the_change_and_its_findings_become_todos(project):
    with_a_regression(project)
    project.script("todo-1", f"touch one.txt; {DONE}")
    finding = f"cp $OUT/review.prompt $OUT/first; touch scribble; {DONE} --next-todo 'Put one.txt back'"
    told = "sed -n 's/.*`\\(.*\\)` shows the whole change.*/\\1/p' $OUT/review.prompt | sh > $OUT/patch"
    project.script("review", f"{told}; if [ -f one.txt ]; then {DONE}; else {finding}; fi")
    project.todo("three", f"echo three > b.txt; {DONE}")
    assert project.run("--review")["stopped"] == "goal_closed"
    assert project.turns() == ["one", "two", "three", "review", "todo-1", "review"]
    for words in ("one: its check passed then, and fails now", "test -f one.txt", "+three"):
        assert words in project.said("first")
    assert "\n+three\n" in project.said("patch")
    assert "Its findings became 1 todo." in project.text("report").replace("\n", " ")
    assert project.shown("one")["flags"] == []
    assert "scribble" not in project("diff")["text"]


@pytest.mark.parametrize(("answer", "status"), [("--approve", "closed"), ("--reject", "paused")])
def test_after_three_rounds_of_review_the_owner_decides(project, answer, status):
    for name in ("todo-1", "todo-2", "todo-3"):
        project.script(name, f"touch {name}; {DONE}")
    project.todo("one", f"touch one; {DONE}")
    project.script("review", f"{DONE} --next-todo More")
    project.run("--review --max-turns 7")
    [gate] = project("gate list")["gates"]
    project(f"gate answer {gate['gate_id']} {answer}")
    project.run("--review")
    assert project.turns().count("review") == 3
    assert project("goal show")["goal"]["status"] == status


def test_a_review_that_gives_no_verdict_closes_nothing(project):
    project.todo("one", f"touch one; {DONE}")
    project.script("review", "true")
    project.run("--review --max-turns 3")
    assert "no verdict" in project("gate list")["gates"][0]["question"]
    assert project.run("--no-review")["stopped"] == "goal_closed"


def test_a_review_in_the_owners_tree(project):
    project.todo("one", f"touch one.txt; {DONE}")
    project.script("review", f"test -f one.txt && {DONE}")
    assert project(project.run_line("--review").replace("--git", "--no-git"))["stopped"] == "goal_closed"
    assert project.turns() == ["one", "review"]
    assert "committed none of it" in project.said("review.prompt")


@pytest.mark.parametrize(("first", "at_start"), [("a", 1), ("BROKEN", 2)])
def test_the_goals_check_runs_once_for_each_landing(project, first, at_start):
    project.commit({"c.txt": first})
    project("goal set --verify", f"echo >> $OUT/checks; {CHECK}")
    project.todo("one", f"touch one.txt; {DONE}")
    project.todo("two", f"rm c.txt; loopx check; {DONE}")
    project.todo("three", f"touch three.txt; {DONE}", "--verify 'echo >> $OUT/own'")
    project.script("review", DONE)
    project.finish("--review")
    assert (project.said("checks").count("\n"), project.said("own")) == (at_start + 3, "\n")


def test_the_check_binds_once_anyone_has_made_it_pass(project):
    project.commit({"a.txt": "BROKEN\n"})
    project("goal set --verify", CHECK)
    project.todo("one", f"touch $OUT/began; await mended; echo BROKEN > b.txt; {DONE} > $OUT/no")
    run = project.popen(project.run_line("--once"))
    project.wait_for("began")
    project.git("switch", BRANCH)
    project.commit({"a.txt": "fine\n"})
    (project.out / "mended").touch()
    project.collect(run)
    assert project.answer("no")["error"]["code"] == "validation_failed"


def test_time_in_checks_counts_against_no_limit(project):
    project("goal set --verify 'test ! -f one.txt || sleep 7'")
    project.todo("one", f"touch one.txt; {DONE} > $OUT/reply; touch $OUT/survived")
    project.finish("--timeout 6s --idle-timeout 6s")
    assert project.answer("reply")["ok"] and (project.out / "survived").exists()


def test_a_turn_that_a_probe_brings_to_an_idle_tick_is_prepared_for(project):
    project("monitor add Watch --probe 'cat $OUT/seen' --on-change Act --cadence 1m")
    project.script("todo-1", f"touch acted; {DONE}")
    for seen in ("old", "new"):
        (project.out / "seen").write_text(seen)
        project.run("--once")
        project.now = datetime.now(UTC) + timedelta(minutes=2)
    assert project("goal show")["goal"]["branch"] == BRANCH and "acted" in project("diff")["text"]


def test_the_owner_hears_of_a_planner_that_weakens_a_test(project, capfd):
    project.commit({"tests/a.sh": "false\n"})
    project("goal set --verify 'sh tests/a.sh'")
    project.todo("one", f"touch one.txt; {DONE}")
    project.script("plan", f"echo true > tests/a.sh; {DONE}")
    project.finish()
    assert f"existing tests: `git show {project.git('rev-parse', BRANCH)}`" in capfd.readouterr().err
