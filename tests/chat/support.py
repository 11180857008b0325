import os
from pathlib import Path

import pytest


def only(*kinds):
    """For what one service shows as well as three, or what only one does."""
    return pytest.mark.parametrize("chat", kinds, indirect=True)


def inbox(world, options=""):
    """The messages that wait, oldest first, and then the answered ones."""
    return [one["text"] for one in world(f"inbox list --limit 1000 {options}")["messages"]]


def decisions(world):
    return {one["gate_id"]: one["decision"] for one in world("gate list --all")["gates"]}


def status(world, options=""):
    return world(f"goal show {options}")["goal"]["status"]


def assert_no_secret(chat, world, *outputs):
    """Not in the outputs, the chat, the project, or any of the user's files but the configuration."""
    files = [path for top in (world.project, Path(os.environ["HOME"])) for path in top.rglob("*")]
    stored = [path.read_bytes() for path in files if path.is_file() and path.name != "config.toml"]
    for text in [*map(str, outputs), *map(str, stored), *(post.text for post in chat.posts)]:
        assert not any(secret in text for secret in chat.secrets())
