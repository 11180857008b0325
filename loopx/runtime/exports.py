"""The export file: a header, then every line of a goal's journal."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, TypedDict, cast

from loopx.control_plane.model import values
from loopx.errors import LoopxError
from loopx.runtime.transaction import Transaction
from loopx.store import codec
from loopx.store.codec import Commit
from loopx.store.snapshot import Snapshot

LONGEST_LINE = 8 * values.MAX_IMPORT_BYTES
LONGEST_HEADER = 4096


class Header(TypedDict):
    loopx_export: str
    format: int
    revisions: int


def lines(tx: Transaction) -> Iterator[bytes]:
    header: Header = {"loopx_export": tx.ctx.goal_id, "format": codec.FORMAT, "revisions": tx.ledger.revision}
    return map(codec.seal, chain([header], tx.ledger.commits()))


class Export:
    """A file that has been read to its end and found sound. A bad one must leave nothing behind."""

    def __init__(self, source: BinaryIO, path: str) -> None:
        self._source, self._path = source, path
        self.snapshot = Snapshot()
        try:
            for commit in self.commits():
                self.snapshot.follow(commit, codec.seal(commit))
            self.goal_id: str = self.snapshot.rows("goal")[""].goal_id
            values.identifier(self.goal_id)
        except LoopxError as error:
            if error.code != "state_damaged":
                raise
            raise LoopxError("invalid_file", error.message, "Copy or export it again.") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            hint = "Give a file as `loopx export` wrote it. For a plan, use `loopx todo import`."
            raise LoopxError("invalid_file", f"{path} is not a loopx export", hint) from None

    def commits(self) -> Iterator[Commit]:
        self._source.seek(0)
        header = cast(Header, codec.unseal(self._line(LONGEST_HEADER).removeprefix(BOM_UTF8)) or {})
        if "loopx_export" not in header:
            raise ValueError("the first line is no export's header")
        codec.require_format(header["format"], self._path)
        for revision in range(1, header["revisions"] + 1):
            yield codec.read_commit(self._line(LONGEST_LINE), revision, self._path)
        if self._source.read(4096).strip():
            raise codec.damaged(self._path, f"it goes on after revision {header['revisions']}")

    def _line(self, limit: int) -> bytes:
        # Git and editors on Windows may have changed the line ends.
        return self._source.readline(limit).rstrip(b"\r\n") + b"\n"
