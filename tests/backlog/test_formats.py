import json

import pytest

from loopx.backlog.formats import read
from loopx.errors import LoopxError

ISSUE = b'{"id": "a", "title": "A"}\n'
EXPORTED = b"- [ ] a <!-- loopx todo_id=a -->\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no items"),
        (b" \n\n", "empty"),
        (b"- [ ] a\n\n```sh\nmake", "code fence on line 3 is never closed"),
        (b"- [ ] a\n  ```\n\n", "code fence on line 2 is never closed"),
        (b"- [ ] a\n<!-- later\n- [ ] b\n", "comment on line 2 is never closed"),
        (b"- [ ] a\n- [ ] b <!-- loopx todo_", "comment on line 2 is never closed"),
        (b"---\ntitle: A\n- [ ] a\n", "front matter"),
        (b"- [ ] a\n<<<<<<< HEAD\n- [ ] b\n=======\n>>>>>>> main\n", "line 2 is a merge conflict"),
        (b'{"userStories": [{"id": "US-1", "tit', "not valid JSON"),
        (b'[{"title": "A"}]', "has no number"),
        (b"# Only prose\n", "no items"),
        (b"-[ ] a\n", "no items.*line 1"),
        (b'{"name": "package"}', "no items"),
        ("- [ ] a\n- [ ] é".encode("latin-1"), "line 2 is not UTF-8"),
        ("- [ ] a".encode("utf-16"), "not UTF-8"),
        ("- [ ] a".encode("utf-16-le"), "UTF-16"),
        (b">" * 5000 + b" - [ ] a", "line 1 is nested"),
        (EXPORTED * 2, "lines 1 and 2"),
        (EXPORTED.replace(b"-->", b"not_before=nan -->"), "line 1.*not_before"),
        (EXPORTED.replace(b"-->", b"colour=red -->"), "line 1.*colour"),
        (b"- [ ] a <!-- loopx:todo evidence=%FF -->", "line 1.*UTF-8"),
        (b"- [ ] a <!-- loopx:todo resume_when=resume_at:soon -->", "line 1.*soon"),
        (ISSUE * 2, "line 1 and line 2 both"),
        (ISSUE + b"\n<<<<<<< HEAD\n", "line 3 is not valid JSON"),
        (ISSUE + b"7", "line 2 is not a JSON object"),
        (b'{"id": "a", "title": "\\ud800"}', "line 1 is not valid JSON"),
        (b'{"id": "a", "title": "A", "priority": 9}', "line 1: priority"),
        (b'{"tasks":\n' + b"[" * 5000, "line 2 is not valid JSON"),
        (b'{"tasks": [{"id": 1, "title": "A"}, {"id": "1", "title": "B"}]}', "both have the id master-1"),
        (b'{"tasks": [{"id": 1, "title": 2}]}', "task number 1: title must be a string"),
        (b'{"tasks": [' + b'{"id": 1, "title": "A", "subtasks": [' * 400 + b"]}" * 401, "32 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_and_the_cause(data, cause):
    with pytest.raises(LoopxError, match=f"^backlog: .*{cause}") as caught:
        read(data, "backlog")
    assert caught.value.code == "invalid_file"


def mutations(value):
    yield from (None, True, -1, 1.5, "", "x", [], [[]], {}, {"x": {}})
    if isinstance(value, dict):
        yield from (value | {key: wrong} for key in value for wrong in mutations(value[key]))
    elif isinstance(value, list):
        yield from ([wrong] for wrong in mutations(value[0]))


TASK = {"id": 1, "title": "A", "status": "done", "priority": "low", "dependencies": [2], "assignee": "a"}
BEAD = TASK | {"priority": 1, "defer_until": "2030-01-01T00:00:00Z", "comments": [{"text": "a"}]}


@pytest.mark.parametrize(
    "document",
    [
        {"master": {"tasks": [TASK | {"subtasks": [TASK]}]}},
        BEAD | {"dependencies": [{"depends_on_id": "b", "type": "blocks"}]},
        [BEAD],
        [
            {
                "number": 1,
                "title": "A",
                "state": "OPEN",
                "assignees": [{"login": "a"}],
                "comments": [{"body": ""}],
            }
        ],
        {"project": "A", "userStories": [TASK | {"priority": 1, "passes": True, "dependsOn": [1]}]},
    ],
)
def test_a_wrong_type_anywhere_never_crashes(document):
    for wrong in mutations(document):
        try:
            read(json.dumps(wrong).encode(), "backlog.json")
        except LoopxError as error:
            assert error.code == "invalid_file"
