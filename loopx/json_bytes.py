"""JSON as loopx stores and prints it: one line of UTF-8.

It uses the standard library, because importing a faster one costs more than a whole decision.
"""

import json
from typing import Any

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"))


def dumps(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def loads(data: bytes | memoryview) -> Any:
    return json.loads(str(data, "utf-8"))
