"""`done` means landed: one commit for each todo, and the owner's checkout stays theirs."""

from tests.hosts.support import posix_only
from tests.landing.project import BRANCH, CHECK, DONE

pytestmark = posix_only


def test_each_todo_is_one_commit_on_a_branch_that_merges(project):
    project.todo("one", f"echo 1 > one.txt; {DONE} > $OUT/one", "--verify 'test -f one.txt'")
    project.todo("two", f"test -f one.txt && echo 2 > two.txt; git add .; git commit -qm wip; {DONE}")
    (project.project / "a.txt").write_text("unsaved\n")
    summary = project.run()
    assert (summary["stopped"], summary["branch"]) == ("goal_closed", BRANCH)
    assert project.landed() == ["Do one", "Do two"]
    assert project.git("status", "--short") == "M a.txt"
    one, reply = project.shown("one"), project.answer("one")
    assert one["commit"] == reply["commit"] == project.git("rev-parse", f"{BRANCH}~")
    trailer = project.git("log", "-1", "--format=%(trailers:key=Loopx-Effect,valueonly)", one["commit"])
    assert trailer == reply["effect_id"]
    assert [project.shown(name)["proof"] for name in ("one", "two")] == ["checked", "claimed"]
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert project.git("for-each-ref", "refs/loopx") == ""
    project.git("merge", BRANCH)
    assert (project.project / "two.txt").exists()


def test_new_files_among_packages_land_only_where_the_project_commits_packages(project):
    project.commit({"fixtures/node_modules/old/index.js": "old\n"})
    folders = "fixtures/node_modules/new node_modules/installed"
    project.todo("one", f"for one in {folders}; do mkdir -p $one; echo 1 > $one/index.js; done; {DONE}")
    project.finish()
    assert project.git("diff", "--name-only", "main", BRANCH) == "fixtures/node_modules/new/index.js"


def test_a_lone_command_works_in_the_tree_and_so_does_the_rest_of_its_goal(project):
    project.add("a")
    project("run --once --agent-cmd", f"touch made; {DONE}")
    assert (project.project / "made").exists()
    assert project.git("branch", "--list", "loopx/*") == ""
    assert project.attempt("diff").code == "no_branch"


def test_git_is_refused_outside_a_repository(world):
    world.add("a")
    assert world.attempt("run --git --agent-cmd true").code == "no_repository"
    assert world.attempt("run --protect x --agent-cmd true").code == "usage"


def test_unfinished_edits_stay_with_their_todo(project):
    half = "echo half > half.txt; loopx settle --outcome blocked --question Which?"
    project.todo("one", f"if [ -f half.txt ]; then {DONE}; else {half}; fi")
    project.todo("two", f"ls > $OUT/seen; touch two.txt; {DONE}")
    project.run("--max-turns 2")
    assert "half.txt" not in project.said("seen")
    assert "+half" in project("diff one")["text"]
    project("gate answer gate-1 --text This")
    assert project.run()["stopped"] == "goal_closed"
    assert "earlier attempt are back" in project.said("one.prompt")
    assert project.on_branch("half.txt") == "half"


def test_nothing_lands_for_a_todo_that_the_owner_gated_meanwhile(project):
    project.todo("one", f"touch one.txt $OUT/began; await gated; {DONE} > $OUT/reply")
    run = project.popen(project.run_line("--max-turns 1"))
    project.wait_for("began")
    project("gate ask Sure? --blocks one")
    (project.out / "gated").touch()
    project.collect(run)
    assert "gate" in project.answer("reply")["left_open"]
    assert project.landed() == []
    assert "one.txt" in project("diff one")["text"]


def test_an_agent_cannot_close_a_todo_without_landing(project):
    round_the_driver = f"LOOPX_EXCHANGE= $PYTHON -m {DONE}"
    project.todo("one", f"touch one.txt; loopx todo complete one > $OUT/a; {round_the_driver} > $OUT/b")
    project.run("--once")
    assert [project.answer(name)["error"]["code"] for name in "ab"] == ["permission_denied"] * 2
    assert project.shown("one")["status"] == "open"


def test_a_silent_agent_is_done_if_its_check_passes_only_with_its_work(project):
    project.todo("one", "touch one.txt", "--verify 'test -f one.txt'")
    project.todo("two", "touch two.txt", "--verify true")
    project.run("--max-turns 2")
    assert project.landed() == ["Do one"]


def test_a_conflict_goes_back_to_the_agent_within_its_turn(project):
    project.todo("one", f"await two.began; echo one > a.txt; {DONE}; touch $OUT/one.landed")
    mend = f"cp a.txt $OUT/marked; echo one two > a.txt; {DONE}"
    project.todo("two", f"touch $OUT/two.began; echo two > a.txt; await one.landed; {DONE} > $OUT/no; {mend}")
    assert project.run("--workers 2")["turns"] == 2
    assert project.answer("no")["error"]["code"] == "conflict"
    assert "<<<<<<<" in project.said("marked")
    assert project.on_branch("a.txt") == "one two"


def test_a_rename_and_a_new_caller_never_break_the_branch(project):
    project.commit({"lib.sh": "greet() { :; }\n", "use-1.sh": ". ./lib.sh; greet\n"})
    check = "for use in use-*.sh; do sh -e $use || exit 1; done"
    project("goal set --verify", check)
    project.todo(
        "rename", f"await began; sed -i.log s/greet/hello/ *.sh; rm *.log; {DONE}; touch $OUT/renamed"
    )
    call = "echo '. ./lib.sh; {}' > use-2.sh"
    first, second = call.format("greet"), call.format("hello")
    project.todo("call", f"touch $OUT/began; {first}; await renamed; {DONE} > $OUT/no; {second}; {DONE}")
    assert project.run("--workers 2")["stopped"] == "goal_closed"
    assert project.answer("no")["check"]["command"] == check
    assert project.landed() == ["Do rename", "Do call"]
    assert "hello" in project.on_branch("use-2.sh")


def test_the_starting_branch_is_merged_in_before_closing(project):
    project.todo("one", f"echo one > a.txt; {DONE}")
    project.todo("two", f"touch two.txt; {DONE}")
    project.run("--once")
    project.commit({"b.txt": "owner\n"})
    assert project.run()["stopped"] == "goal_closed"
    project.git("merge", "--ff-only", BRANCH)


def test_a_conflict_with_the_starting_branch_becomes_a_todo(project):
    project.todo("one", f"echo one > a.txt; {DONE}")
    project.todo("two", f"touch two.txt; {DONE}")
    project.script("merge", f"echo both > a.txt; {DONE}")
    project.run("--once")
    project.commit({"a.txt": "owner\n"})
    assert project.run()["stopped"] == "goal_closed"
    project.git("merge", "--ff-only", BRANCH)
    assert (project.project / "a.txt").read_text() == "both\n"


def test_revert_undoes_a_todo_and_tells_the_next_attempt_why(project):
    project("goal set --verify", CHECK)
    project.todo("one", f"echo one > a.txt; {DONE}")
    project.todo("two", f"touch two.txt; {DONE}")
    project.run()
    assert "+one" in project("diff one")["text"]
    assert "two.txt" not in project("diff one")["text"]
    assert project("revert one --reason 'Too loud'")["status"] == "open"
    assert project("revert two --cancel")["status"] == "cancelled"
    assert project("diff")["text"] == ""
    assert project.attempt("revert one").code == "nothing_landed"
    assert project.run()["stopped"] == "goal_closed"
    assert "Too loud" in project.said("one.prompt")
    assert project.landed() == ["Do one", "Do two", 'Revert "Do one"', 'Revert "Do two"', "Do one"]


def test_the_plan_is_ticked_in_the_checkout_and_never_lands(project, capsys):
    project.commit({"PLAN.md": "- [ ] Make it\n"})
    project("run --git --plan PLAN.md --agent-cmd", f"echo '- [ ] More' >> PLAN.md; touch it; {DONE}")
    assert (project.project / "PLAN.md").read_text() == "- [x] Make it\n"
    assert project.git("diff", "--name-only", "main", BRANCH) == "it"
    said = capsys.readouterr().err
    assert "files that never land, such as the plan, are in" in said
    assert "have not landed" not in said
    project.git("merge", BRANCH)  # over the tick, which is not committed
    assert project.git("status", "--porcelain").strip() == "M PLAN.md"
