"""Where a session has got to, on disk beside its transcript: enough for another process to take it over."""

import json
import os
from typing import NamedTuple

from loopx.agents import catalog
from loopx.agents.catalog import ProgramName
from loopx.agents.events import AgentResult, HostError, Refused, SessionUsage
from loopx.agents.excerpts import Secrets
from loopx.agents.prices import Price
from loopx.agents.program import Launch
from loopx.system import disk, secrets

SUFFIX = ".state"


class Record(NamedTuple):
    program: ProgramName
    launch: Launch  # as `storable` leaves it
    deadline: float  # by the wall clock
    session_id: str = ""
    result: AgentResult = AgentResult("lost")  # its ending stays "lost" until somebody sees the end


def storable(name: ProgramName, launch: Launch, known: Secrets) -> Launch:
    """Without what only starting needs, which is also what may hold a secret."""
    kept = ("HOME", *catalog.load(name).home_variables)
    return launch._replace(
        prompt="",
        command="",
        extra=(),
        environment={
            variable: launch.environment[variable] for variable in kept if variable in launch.environment
        },
        allowed=[secrets.mask(line, known) for line in launch.allowed],
        prices=dict(launch.prices),
        lock_descriptor=None,
    )


def save(transcript_path: str, record: Record) -> None:
    """Whole or not at all. It is not synced, which would cost every turn more than the rest of a session."""
    fields = record._asdict() | {"launch": record.launch._asdict(), "result": record.result._asdict()}
    path = transcript_path + SUFFIX
    with open(path + disk.TEMPORARY, "w", encoding="ascii", opener=disk.private) as file:
        file.write(json.dumps(fields))
    os.replace(path + disk.TEMPORARY, path)


def load(transcript_path: str) -> Record | None:
    """None if there is none, or a power cut has damaged it."""
    try:
        with open(transcript_path + SUFFIX, "rb") as file:
            fields = json.load(file)
        launch, result = fields["launch"], fields["result"]
        launch["prices"] = {model: Price(*price) for model, price in launch["prices"].items()}
        result["usage"] = SessionUsage(*result["usage"])
        result["refused"] = tuple(Refused(*refused) for refused in result["refused"])
        result["error"] = result["error"] and HostError(*result["error"])
        return Record(**fields | {"launch": Launch(**launch), "result": AgentResult(**result)})
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
