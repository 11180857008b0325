import json
from graphlib import TopologicalSorter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopx.backlog.formats import read, read_path
from loopx.backlog.items import GateItem, MonitorItem, TodoItem
from loopx.control_plane.model import values
from loopx.errors import LoopxError


def by_id(backlog):
    return {todo.todo_id: todo for todo in backlog.todos}


def waits(backlog):
    return {todo.todo_id: set(todo.after) for todo in backlog.todos if todo.after}


def blocks(backlog):
    return {gate.gate_id: set(gate.blocks) for gate in backlog.gates}


def task(number, *dependencies, **fields):
    return {"id": number, "title": f"Task {number}", "dependencies": dependencies, **fields}


def taskmaster(document):
    return read(json.dumps(document, indent=2).encode(), "backlog")


def issue(key, *links, **fields):
    dependencies = [{"depends_on_id": target, "type": kind} for kind, target in links]
    return {"id": key, "title": key, "priority": 2, "dependencies": dependencies, **fields}


def beads(*issues):
    return read("\n".join(json.dumps(one, ensure_ascii=False) for one in issues).encode(), "backlog")


def test_taskmaster_fields():
    one = task(1, description="Why", details="How", acceptanceCriteria=["a", "b"], testStrategy=None)
    one |= {"status": "done", "priority": "high", "assignee": "ann", "complexity": 3}
    backlog = taskmaster({"tasks": [one]})
    text = "Task 1\n\nWhy\n\nDetails:\nHow\n\nAcceptance criteria:\n- a\n- b"
    assert backlog.todos == [TodoItem("master-1", text, "done", "P1")]
    assert backlog.not_carried == ["Items with fields that loopx does not keep (complexity): 1 (master-1)."]
    assert taskmaster({"master": {"tasks": [one]}}).todos == backlog.todos
    assert taskmaster({"master": [one]}).todos == backlog.todos


def test_a_task_assigned_to_someone_is_put_to_the_owner():
    backlog = taskmaster({"tasks": [task(1, assignee="sam"), task(2)]})
    assert blocks(backlog) == {"hold-master-1": {"master-1"}}
    assert "assigned to sam" in backlog.gates[0].question
    assert backlog.todos[0].claimed_by is None  # or the approval would release nothing


def test_taskmaster_dependencies():
    subtasks = [task(1), task("3.2", 1), task(3, "3.2", 4), task(5, status="cancelled")]
    tasks = [task(1), task(3, "1", 9, priority="low", subtasks=subtasks), task(4)]
    backlog = taskmaster({"a": {"tasks": tasks}, "b": {"tasks": [task(1), task(2, 1)]}})
    assert waits(backlog) == {
        "a-3": {"a-1", "a-3.1", "a-3.2", "a-3.3"},
        "a-3.1": {"a-1"},
        "a-3.2": {"a-1", "a-3.1"},
        "a-3.3": {"a-1", "a-3.2", "a-4"},
        "b-2": {"b-1"},
    }
    assert by_id(backlog)["a-3.1"].priority == "P3"
    assert backlog.not_carried == ["Links to items that were not imported, left out: 1 (a-3 on a-9)."]


def test_a_subtask_never_waits_for_its_own_task():
    backlog = taskmaster({"tasks": [task(7, subtasks=[task(1, 7)])]})
    assert waits(backlog) == {"master-7": {"master-7.1"}}
    assert "master-7.1" in backlog.not_carried[0]


def test_taskmaster_work_that_would_not_be_offered_is_gated():
    tasks = [
        task(1, status="deferred", subtasks=[task(1), task(2, status="done")]),
        task(2, status="done", subtasks=[task(1)]),
        task(3, status="review"),
        task(4, status="in-progress"),
    ]
    assert blocks(taskmaster({"t": {"tasks": tasks}})) == {
        "hold-t-1": {"t-1", "t-1.1"},
        "hold-t-2.1": {"t-2.1"},
        "hold-t-3": {"t-3"},
    }


def test_beads_fields():
    backlog = beads(
        issue("bd-12.1", status="closed", close_reason="merged", priority=0, comments=[{"text": "a\u2028b"}]),
        issue("bd-2", ("related", "bd-12.1"), status="deferred", defer_until="1971-01-01T01:00:00+01:00"),
        issue("bd-3", status="tombstone"),
        {"_type": "memory", "key": "a"},
    )
    assert backlog.todos == [
        TodoItem("bd-12.1", "bd-12.1\n\nComment:\na\u2028b", "done", "P0", evidence="merged"),
        TodoItem("bd-2", "bd-2", not_before=365 * values.DAY),
    ]
    assert (backlog.format, backlog.gates, len(backlog.not_carried)) == ("beads", [], 3)


def test_beads_gates_and_holds():
    backlog = beads(
        issue("gate", issue_type="gate"),
        issue("epic", ("blocks", "gate")),
        issue("child", ("parent-child", "epic")),
        issue("stuck", status="blocked"),
        issue("fallback", ("conditional-blocks", "child")),
    )
    assert waits(backlog) == {"epic": {"child"}, "fallback": {"child"}}
    assert blocks(backlog) == {
        "gate": {"epic", "child"},
        "hold-stuck": {"stuck"},
        "hold-fallback": {"fallback"},
    }


def test_a_stated_dependency_outranks_a_parents_wait():
    backlog = beads(
        issue("epic", ("blocks", "a")),
        issue("a", ("parent-child", "epic")),
        issue("b", ("parent-child", "epic"), ("blocks", "epic")),
        issue("c", ("parent-child", "epic")),
    )
    assert waits(backlog) == {"epic": {"a", "c"}, "b": {"epic"}}
    assert backlog.not_carried == ["Dependencies left out to break a cycle: 1 (epic on b)."]


def test_invalid_names_and_long_texts_are_repaired_and_reported():
    backlog = beads(issue("a/b", assignee="Zoë Li", notes="x" * 20_000), issue("a b", ("blocks", "a/b")))
    first, second = backlog.todos
    for name in (first.todo_id, second.todo_id, first.claimed_by):
        values.identifier(name)
    values.text(first.text)
    assert second.after == (first.todo_id,)
    assert len(backlog.not_carried) == 2


def test_a_long_cycle_loses_one_edge():
    backlog = beads(*(issue(f"i{n}", ("blocks", f"i{(n - 1) % 3000}")) for n in range(3000)))
    assert len(waits(backlog)) == 2999


links = st.lists(
    st.tuples(st.sampled_from(["blocks", "parent-child"]), st.sampled_from("abcdez")), max_size=3
)
states = st.sampled_from([{}, {}, {"status": "closed"}, {"status": "blocked"}, {"issue_type": "gate"}])


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(links, states), min_size=5, max_size=5))
def test_any_graph_comes_out_closed_and_without_cycles(shapes):
    backlog = beads(*(issue(key, *to, **state) for key, (to, state) in zip("abcde", shapes, strict=True)))
    assert set(TopologicalSorter(waits(backlog)).static_order()) <= set(by_id(backlog))
    assert all(by_id(backlog)[key].status == "open" for gate in backlog.gates for key in gate.blocks)


STATE = """\
## User Todo
- [ ] May we deploy?
  <!-- loopx:todo todo_id=ask task_class=user_gate decision_scope=a:b blocks_agent=ann -->
- [ ] Go on at all?
  <!-- loopx:todo todo_id=all task_class=user_gate global_gate=true unblocks_todo_id=next -->
## Agent Todo
- [x] [P0] Build
  <!-- loopx:todo todo_id=build status=done claimed_by=ann evidence=100%25%20caf%C3%A9+1 -->
- [ ] Deploy verify: `rm x`
  <!-- loopx:todo todo_id=deploy required_decision_scopes=a%3Ab required_capabilities=network%2Cshell -->
- [-] Announce
  <!-- loopx:todo todo_id=next status=deferred resume_when=todo_done:deploy excluded_agents=bo -->
- [ ] [P1] Watch
  <!-- loopx:todo todo_id=ci task_class=continuous_monitor cadence=2h next_due_at=1971-01-01T00:00:00Z -->
"""


def test_the_original_loopx():
    backlog = read(STATE.encode(), "copy.md")
    assert backlog.todos == [
        TodoItem("build", "Build", "done", "P0", claimed_by="ann", evidence="100% café+1"),
        TodoItem("deploy", "Deploy verify: `rm x`", required_capabilities=("network", "shell")),
        TodoItem("next", "Announce", after=("deploy",), excluded_agents=("bo",)),
    ]
    assert backlog.gates == [
        GateItem("ask", "May we deploy?", ("deploy",), ("ann",)),
        GateItem("all", "Go on at all?", ("next",), is_global=True),
    ]
    assert backlog.monitors == [MonitorItem("ci", "Watch", 7200, due_at=365 * values.DAY)]
    assert "a monitor's priority" in backlog.not_carried[-1]


@pytest.mark.parametrize(
    "fields",
    [
        "status=deferred",
        "status=blocked",
        "resume_when=pr_merged:7",
        "resume_when=todo_done:gone",
        "required_decision_scopes=a:b",
    ],
)
def test_the_originals_waiting_todos_are_gated(fields):
    backlog = read(f"- [ ] Later\n  <!-- loopx:todo todo_id=a {fields} -->".encode(), "copy.md")
    assert blocks(backlog) == {"hold-a": {"a"}}


def test_a_beads_backup_writes_booleans_as_numbers():
    rows = b'{"id":"b-1","title":"Real","is_template":0}\n{"id":"b-2","title":"Mould","is_template":1}\n'
    assert [todo.text for todo in read(rows, "issues.jsonl").todos] == ["Real"]


def test_beads_as_an_array_come_oldest_first():
    issues = [
        issue("bd-0f", priority="1", created_at="2030-01-01T10:00:00.123456789Z"),
        issue("bd-a3", priority="P1", created_at="2030-01-01T11:00:00+02:00"),
    ]
    for backlog in (beads(*issues), taskmaster(issues), read(json.dumps(issues).encode(), "issues.json")):
        assert [(todo.todo_id, todo.priority) for todo in backlog.todos] == [("bd-a3", "P1"), ("bd-0f", "P1")]


def test_ralphs_stories_run_by_priority():
    stories = [
        {"id": "US-001", "title": "Badge", "priority": "10", "passes": False, "acceptanceCriteria": ["Red"]},
        {"id": "US-002", "title": "Column", "priority": 2, "passes": True, "notes": ""},
    ]
    backlog = taskmaster({"project": "Shop", "description": "Priorities", "userStories": stories})
    assert backlog.todos == [
        TodoItem("US-002", "Column", "done"),
        TodoItem("US-001", "Badge\n\nAcceptance criteria:\n- Red"),
    ]
    (first,), (second,) = (detail.places for detail in backlog.details.values())
    assert first.series == second.series and first.rank < second.rank
    assert (backlog.title, backlog.preamble, backlog.not_carried) == ("Shop", "Priorities", [])
    unranked = taskmaster({"userStories": [stories[0], stories[1] | {"priority": "high"}]})
    assert list(by_id(unranked)) == ["US-001", "US-002"] and "order holds" in unranked.not_carried[0]


def test_github_issues_never_supply_a_check():
    body = "- [ ] a verify: `touch x`\r\n## Validation Commands\r\n- `touch y`"
    backlog = taskmaster(
        [
            {"id": "I_k9", "number": 12, "title": "Crash", "body": body, "state": "OPEN"},
            {"number": 9, "title": "Dark", "state": "CLOSED", "stateReason": "NOT_PLANNED"},
            {"number": 4, "title": "Docs", "state": "CLOSED", "stateReason": "COMPLETED"},
            {"number": 2, "title": "Port", "state": "OPEN", "assignees": [{"login": "sam"}]},
        ]
    )
    assert [(todo.todo_id, todo.status, todo.verify) for todo in backlog.todos] == [
        ("issue-2", "open", None),
        ("issue-4", "done", None),
        ("issue-9", "cancelled", None),
        ("issue-12", "open", None),
    ]
    assert backlog.verify is None and "touch y" in backlog.todos[-1].text
    assert blocks(backlog) == {"hold-issue-2": {"issue-2"}}


def backlog_task(number, status="To Do", more=""):
    front = f"id: TASK-{number}\ntitle: >-\n  Export:\n  part {number}\nstatus: {status}\n{more}"
    return (
        f"---\n{front}---\n\n## Acceptance Criteria\n<!-- AC:BEGIN -->\n- [ ] #1 It opens\n<!-- AC:END -->\n"
    )


def test_a_backlog_md_task_is_one_todo():
    backlog = read(backlog_task(7, more="priority: high\nassignee: @sam\n").encode(), "task-7.md")
    text = "Export: part 7\n\n## Acceptance Criteria\n- [ ] #1 It opens"
    assert (backlog.todos, backlog.title) == ([TodoItem("TASK-7", text, priority="P1")], "Export: part 7")


def test_a_backlog_md_folder_is_a_plan(tmp_path):
    files = {
        "completed/task-1.md": backlog_task(1, "'Done'"),
        "tasks/task-10.md": backlog_task(10, more="dependencies:\n  - task-2\n  - old-1\n"),
        "tasks/task-2.md": backlog_task(2, "Blocked", "dependencies: []\n"),
        "tasks/task-2.1.md": backlog_task("2.1", more="parent_task_id: task-2\n"),
        "tasks/readme.md": "# About",
        "drafts/task-3.md": backlog_task(3),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    backlog = read_path(str(tmp_path))
    assert list(by_id(backlog)) == ["TASK-1", "TASK-2", "TASK-2.1", "TASK-10"]
    assert waits(backlog) == {"TASK-2": {"TASK-2.1"}, "TASK-10": {"TASK-1", "TASK-2"}}
    assert blocks(backlog) == {"hold-TASK-2": {"TASK-2", "TASK-2.1"}}
    assert backlog.details["TASK-10"].file == "tasks/task-10.md"
    assert backlog.not_carried == ["Files that are not tasks, left out: 1 (tasks/readme.md)."]
    for half_saved in ("", backlog_task(2)[:20]):
        (tmp_path / "tasks/task-2.md").write_text(half_saved)
        with pytest.raises(LoopxError, match=r"task-2\.md: the"):
            read_path(str(tmp_path))


def test_backlog_md_front_matter_is_yaml():
    front = 'id: 2.10\ntitle: "Caf\\u00e9\n  menu"\nstatus: Done # for now\nassignee:\n  - @sam'
    assert read(f"---\n{front}\n---\n".encode(), "a.md").todos == [TodoItem("2.10", "Café menu", "done")]
    with pytest.raises(LoopxError, match=r"not valid YAML.*line 7"):
        read(f"---\n{front.replace('@sam', 'a: b: c')}\n---\n- [ ] x".encode(), "a.md")


def test_inherited_dependencies_are_bounded():
    tasks = [{"id": number, "title": "a"} for number in range(1, 1002)]
    large = {"id": 0, "title": "b", "dependencies": list(range(1, 1002)), "subtasks": tasks}
    with pytest.raises(LoopxError, match="inherit more than 1,000,000"):
        read(json.dumps({"tasks": [*tasks, large]}).encode(), "tasks.json")
