"""scripts/score-detector, on runs small enough to score in one's head."""

import json
import subprocess
import sys

import pytest

from tests.world import ROOT


def score(path):
    command = [sys.executable, ROOT / "scripts/score-detector", path]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def run(source, outcome, actions):
    steps = [{"act": action, "obs": "", "error": False, "writes": False} for action in actions]
    return json.dumps({"source": source, "outcome": outcome, "steps": steps}) + "\n"


def test_figures_overall_by_source_and_cross_validated(tmp_path):
    runs = [
        run("one", "failure", "aaabcdefgh"),
        run("one", "success", "abc"),
        run("two", "failure", "aabcdefghi"),
        run("two", "success", "aaa"),
    ]
    (tmp_path / "runs").write_text("".join(runs))
    lines = [" ".join(line.split()) for line in score(tmp_path / "runs").stdout.splitlines() if "%" in line]
    assert lines == [
        "one 0.0% (0/1) 70.0% (7/10)",
        "two 100.0% (1/1) 0.0% (0/10)",
        "overall 50.0% (1/2) 35.0% (7/20)",
        # `two` forbids flagging a third repeat, while `one` rewards flagging the second.
        "one 0.0% (0/1) 0.0% (0/10) (4, 4, 3)",
        "two 100.0% (1/1) 80.0% (8/10) (2, 4, 3)",
        "cross-validated 50.0% (1/2) 40.0% (8/20)",
    ]


@pytest.mark.parametrize("content", ["", "{", "[]", run("one", "unknown", "a")])
def test_a_bad_file_is_a_usage_error(tmp_path, content):
    (tmp_path / "runs").write_text(content)
    result = score(tmp_path / "runs")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr
