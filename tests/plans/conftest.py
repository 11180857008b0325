import pytest

from loopx.hosts.driver import plan_file


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(plan_file, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(plan_file, "SECOND_LOOK_SECONDS", 0)
