"""The benchmark's growth cases, counted in calls and bytes, which a busy machine does not change."""

import cProfile

import pytest

from loopx.store import codec
from scripts.benchmarks.growth_cases import CASES, CONSTANT, prepared


def work_of(action, monkeypatch):
    """The function calls that an action makes, and the bytes of journal that it parses."""
    parsed, unseal = [], codec.unseal
    action()  # whatever a process does only once is not counted
    with monkeypatch.context() as counting, cProfile.Profile() as profile:
        counting.setattr(codec, "unseal", lambda line: parsed.append(len(line)) or unseal(line))
        action()
    return sum(entry.callcount for entry in profile.getstats()), sum(parsed)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.prepare.__name__.strip("_"))
def test_work_grows_no_faster_than_the_input(case, tmp_path, monkeypatch):
    size = max(case.size // 10, 30)
    small, large = (work_of(prepared(case, tmp_path / str(n), n), monkeypatch) for n in (size, 4 * size))
    allowed = 1.2 if case.at_most == CONSTANT else 4.6
    assert all(after <= allowed * before for before, after in zip(small, large, strict=True)), (small, large)
