"""What an agent has changed in its tree: the part that may land, and the rest."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopx.system import git
from loopx.workspace import snapshot
from loopx.workspace.changes import ChangeStatus, FileChange, matches
from loopx.workspace.linked_tree import LinkedTree
from loopx.workspace.repository import LandingRefusal, Repository

STATUSES: dict[str, ChangeStatus] = {"A": "added", "M": "edited", "T": "edited", "D": "deleted"}
# Our merges label each side with a commit id, so a test's own sample of a conflict is not mistaken for one.
MARKER = "(<{7,}|>{7,}) ([0-9a-f]{40}|Updated upstream|Stashed changes)"
DISPLACED_FILE = re.compile(r"~[0-9a-f]{40,64}$")  # where a file and a folder wanted the same path


class DiffEntry(NamedTuple):
    old_mode: str
    new_mode: str
    old_id: str
    status: ChangeStatus
    path: str


class Edits(NamedTuple):
    """Paths are relative to the top of the tree."""

    tree: str
    base: str
    head: str
    entries: list[DiffEntry]
    left_out: list[str]
    nested: list[str]
    unconverted: list[str]


def read(
    tree: LinkedTree,
    index: dict[str, str],
    found: snapshot.Status,
    base: str,
    untouched: str,
    is_left_out: Callable[[str, ChangeStatus], bool],
) -> Edits:
    """Fill `index` with what may land. `untouched` is the tree as it would be had the agent done nothing."""
    untracked = [path for path in found.untracked if not tree.was_provided(path)]
    tree_id = snapshot.write_tree(tree.top, found.changed + untracked, index)
    nested = {path for path in found.nested if not tree.was_provided(path)}
    entries, left_out, undone = [], [], []
    for entry in differences(tree.top, untouched, tree_id):
        if entry.status == "added" and (
            tree.was_provided(entry.path) or snapshot.is_litter(tree.top, entry.path, untouched)
        ):
            undone.append(entry)
        elif snapshot.SUBMODULE_MODE in (entry.old_mode, entry.new_mode):
            nested.add(entry.path)
            undone.append(entry)
        elif is_left_out(entry.path, entry.status):
            left_out.append(entry.path)
            undone.append(entry)
        else:
            entries.append(entry)
    if undone:
        listed = "".join(f"{entry.old_mode} {entry.old_id}\t{entry.path}\0" for entry in undone)
        git.run(tree.top, "update-index", "-z", "--index-info", stdin=listed, variables=index)
        tree_id = snapshot.write_tree(tree.top, [], index)
    return Edits(tree_id, base, found.head, entries, left_out, sorted(nested), found.unconverted)


def differences(top: str, old: str, new: str) -> list[DiffEntry]:
    fields = git.fields(git.run(top, "diff-tree", "-r", "-z", "--ignore-submodules=none", old, new).output)
    entries = []
    for details, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, _, letter = details.removeprefix(":").split()
        entries.append(DiffEntry(old_mode, new_mode, old_id, STATUSES[letter], path))
    return entries


def as_changes(repository: Repository, entries: list[DiffEntry]) -> list[FileChange]:
    return [FileChange(repository.in_project(entry.path), entry.status) for entry in entries]


def require_landable(repository: Repository, edits: Edits, protect: Sequence[str], exempt: list[str]) -> None:
    if edits.nested:
        message = f"changes to a submodule or a nested repository cannot land: {', '.join(edits.nested)}"
        hint = "Undo them. To land a nested repository as plain files, delete its .git."
        raise LandingRefusal("nested_repository", message, hint)
    paths = [repository.in_project(entry.path) for entry in edits.entries if entry.path not in exempt]
    if protected := [path for path in paths if matches(path, protect)]:
        hint = f"Put them back as they are in {edits.base[:12]}, or settle as blocked and ask the owner."
        raise LandingRefusal("protected_path", f"the owner protects {', '.join(protected)}", hint)
    if unresolved := _unresolved(repository, edits):
        message = f"a conflict is still unresolved in {', '.join(unresolved)}"
        raise LandingRefusal(
            "conflict_markers", message, "Keep what both sides meant, and remove the markers."
        )


def _unresolved(repository: Repository, edits: Edits) -> list[str]:
    """The files with more markers than at the base, and those that a merge had to put under another name."""
    options = ("-r", "-z", "--name-only", "--diff-filter=d", "--pickaxe-regex", f"-S^{MARKER}")
    paths = git.fields(git.run(repository.top, "diff-tree", *options, edits.base, edits.tree).output)
    texts = {
        path: git.run(repository.top, "cat-file", "blob", f"{edits.tree}:{path}").output for path in paths
    }
    marked = [path for path, text in texts.items() if re.search(f"^{MARKER}", text, re.MULTILINE)]
    added = [entry.path for entry in edits.entries if entry.status == "added"]
    return [repository.in_project(path) for path in marked + list(filter(DISPLACED_FILE.search, added))]
