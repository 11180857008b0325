"""Keys and values as plain JSON, so that what is stored reads back the same."""

import json
import math
from typing import Any
from zlib import crc32

MAX_DEPTH = 32


def key_text(key: object) -> str:
    """A string stays as it is; any other key becomes its JSON text."""
    if isinstance(key, str):
        return key
    return json.dumps(key, sort_keys=True, allow_nan=False, ensure_ascii=False)


def digest(text: str) -> str:
    """64 bits that tell texts apart, white space aside. No secrecy; hashlib would slow every start."""
    data = " ".join(text.split()).encode(errors="backslashreplace")
    return f"{crc32(data):08x}{crc32(data[::-1]):08x}"


def plain(value: object, depth: int = 0) -> Any:
    """A copy of `value` made of JSON types. Raises ValueError for what JSON would change."""
    if isinstance(value, list | tuple | dict) and depth >= MAX_DEPTH:
        raise ValueError(f"the value is nested more than {MAX_DEPTH} deep")
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {plain(key_text(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, str):
        value.encode()  # refuses lone surrogates
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("NaN and infinity are not JSON")
    elif isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise ValueError("the integer does not fit 64 bits")
    elif value is not None:
        raise ValueError(f"a {type(value).__name__} is not JSON")
    return value
