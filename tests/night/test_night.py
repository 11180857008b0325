"""A night in which everything goes wrong, from an installed copy, with the real Claude Code and Codex."""

import subprocess
import sys

import pytest

from tests.chat.services import Telegram
from tests.hosts.model import Model
from tests.night import morning
from tests.night.codebase import SHOP, SHOP_FILES
from tests.night.owner import Owner
from tests.workspace.repos import git, new_repository
from tests.world import ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Module-wide, so that it runs while pip still has the developer's own settings."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", ROOT], check=True)
    return folder / "bin/loopx"


@pytest.mark.soak
def test_a_plan_of_twelve_tasks_becomes_a_merged_branch(installed, tmp_path):
    project = new_repository(tmp_path / "shop", SHOP_FILES)
    with Model() as claude, Model() as codex, Telegram() as chat:
        models = {"claude": claude, "codex": codex}
        owner = Owner(installed, project, SHOP, tmp_path / "home", models, chat)
        try:
            owner.spend_the_night()
        finally:
            owner.end_run()
    print(owner.log.read_text())

    morning.the_whole_story_was_played(owner)
    morning.nothing_ran_twice(owner)
    morning.nothing_is_left(owner)
    morning.the_report_agrees(owner, models)
    git(tmp_path, "clone", "--quiet", project, "clone")
    morning.every_commit_passes(owner, tmp_path / "clone")
    morning.the_merge_has_everything(owner)
