"""Delivery through apprise, to a receiver on loopback."""

import json
import os
from pathlib import Path

import pytest

from tests.receiver import SECRET, receiving


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


def test_told_once_then_reminded_daily(world, receiver):
    world.env["LOOPX_NOTIFY_URL"] = receiver.url
    world("gate ask Publish? --global")
    world("goal set --max-turns 0")
    delivered = []
    for hours in (0, 23, 1, 1):
        world.wait(hours=hours)
        delivered.append(world("notify")["delivered"])
    assert delivered == [2, 0, 2, 0]
    assert all(
        "Publish?" in text and "gate answer gate-1" in text and "--max-turns" in text
        for text in receiver.messages
    )
    world("goal close")
    world("notify")
    world.wait(days=2)
    world("notify")
    assert len(receiver.messages) == 3
    assert "closed" in receiver.messages[-1]


def test_a_failed_delivery_is_tried_again_and_the_url_stays_secret(world, receiver):
    world.env["LOOPX_NOTIFY_URL"] = receiver.url
    world("gate ask Publish?")
    receiver.status = 500
    process = world.popen("notify", stderr=-2)
    output = process.communicate()[0]
    assert (process.returncode, json.loads(output)["error"]["code"]) == (1, "delivery_failed")
    assert SECRET not in str(world.attempt("notify", LOOPX_NOTIFY_URL=f"nonsense://{SECRET}"))
    receiver.status = 200
    assert world("notify")["delivered"] == len(receiver.messages) == 1
    assert not any(SECRET.encode() in data for data in [output, *world.files().values()])


def test_the_url_can_come_from_user_configuration(world, receiver):
    config = Path(os.environ["HOME"], ".config/loopx/config.toml")
    config.parent.mkdir(parents=True)
    world("gate ask Publish?")
    config.write_text(f'notfy_url = "{receiver.url}"')
    assert world.attempt("notify").code == "invalid_file"
    config.write_text(f'\ufeffnotify_url = "{receiver.url}"\r\n')
    assert (world("notify")["channel"], len(receiver.messages)) == ("apprise", 1)


def test_with_no_channel_it_prints(world):
    world("gate ask Publish?")
    assert "Publish?" in world.text("notify")
    assert "Nothing new" in world.text("notify")
