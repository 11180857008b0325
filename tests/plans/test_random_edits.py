"""An owner edits the plan at random during a run. The oracle is the list from which the file is written."""

import os
import random
import re
from dataclasses import dataclass, field

import pytest

from tests.hosts.support import posix_only
from tests.plans.support import DONE, follow, read, run, tasks, write

SEEDS = range(300) if os.environ.get("LOOPX_TEST_SOAK") else [*range(11), 59]


@dataclass
class Item:
    words: list
    is_ticked: bool = False
    is_finished: bool = False
    check: str = ""
    key: str = field(init=False)

    def __post_init__(self):
        self.key = self.words[0]


class Owner:
    def __init__(self, world, seed):
        self.world, self.chance = world, random.Random(seed)
        self.form = self.chance.choice(
            ["- [{box}] {text}", "{n}. [{box}] {text}", "* [{box}] T{n:03} {text}"]
        )
        self.newline = self.chance.choice(["\n", "\r\n"])
        self.items, self.deleted = [self.new() for _ in range(6)], []
        self.save()

    def word(self):
        return "".join(self.chance.choices("abcdefghijklmnopqrstuvwxyzé", k=8))

    def new(self):
        return Item([self.word() for _ in range(5)])

    def text(self):
        lines = ["# Plan  ", "", "Some\twords.", ""]
        for number, item in enumerate(self.items, 1):
            text = " ".join(item.words) + (f" verify: `{item.check}`" if item.check else "")
            lines.append(self.form.format(n=number, box="x" if item.is_ticked else " ", text=text))
        return self.newline.join(lines)

    def save(self):
        write(self.world, self.text())

    def edit(self):
        """One change, to the file as it now is."""
        boxes = re.findall(r"\[(.)\]", read(self.world))
        for item, box in zip(self.items, boxes, strict=True):
            item.is_ticked = box == "x"
        item, place = self.chance.choice(self.items), self.chance.randrange(len(self.items))
        match self.chance.choice(["add", "delete", "restore", "tick", "untick", "reword", "move", "check"]):
            case "add":
                self.items.insert(place, self.new())
            case "delete" if len(self.items) > 2:
                self.items.remove(item), self.deleted.append(item)
            case "restore" if self.deleted:
                self.items.insert(place, self.deleted.pop())
            case "tick":
                item.is_ticked = item.is_finished = True
            case "untick":
                item.is_ticked = False
            case "reword":
                item.words.append(self.word())
            case "move":
                self.items.remove(item), self.items.insert(place, item)
            case "check":
                item.check = f"true {self.chance.randrange(100)}"
        self.save()

    def next_item(self):
        return next((item for item in self.items if not item.is_finished), None)

    def assert_file_is_whole(self):
        for item in self.items:
            item.is_ticked = item.is_finished
        assert read(self.world) == self.text()


@pytest.mark.soak
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shares_tree", [True, False])
def test_edits_between_and_during_turns(world, seed, shares_tree):
    owner = Owner(world, seed)
    follower, chance, edits_left = follow(world, None, shares_tree=shares_tree), owner.chance, 14

    def look():
        follower.look()
        for gate in world("gate list")["gates"]:
            assert shares_tree
            world(f"gate answer {gate['gate_id']} --approve" if chance.random() < 0.5 else "plan sync")
            follower.look()
        owner.assert_file_is_whole()

    while (item := owner.next_item()) or edits_left:
        if edits_left and (item is None or chance.random() < 0.4):
            owner.edit(), look()
            edits_left -= 1
            continue
        todo = world.begin()["selected_todo"]
        assert (item.key in todo["text"], todo["verify"] or "") == (True, item.check)
        if edits_left and chance.random() < 0.6:
            owner.edit()
            edits_left -= 1
        world("settle --outcome done")
        item.is_finished = True
        look()
    assert world("todo list")["total"] == 0
    assert world("goal show")["todos"]["done"] == sum(one.is_finished for one in owner.items + owner.deleted)
    assert world("replay")["mismatches"] == []


@posix_only
@pytest.mark.parametrize("seed", [1, 2])
def test_edits_between_the_ticks_of_a_real_run(bare, seed):
    owner, expected = Owner(bare, seed), []
    while item := owner.next_item():
        run(bare, DONE, "--once")
        item.is_finished = True
        expected.append(item.key)
        owner.assert_file_is_whole()
        if len(expected) < 6:
            owner.edit()
    assert [key in task for key, task in zip(expected, tasks(bare), strict=True)] == [True] * len(expected)
