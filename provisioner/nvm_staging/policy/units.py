"""Sizes, rates and durations, as people write them. Parsers raise ValueError with the fix."""

import re
from typing import NewType

Bytes = NewType("Bytes", int)
BytesPerSecond = NewType("BytesPerSecond", int)
Seconds = NewType("Seconds", int)

MIB = 1 << 20
GIB = 1 << 30

_PREFIXES = "KMGTP"
_QUANTITY = re.compile(r"([0-9]{0,20})(?:\.([0-9]{1,20}))?\s*([a-z]*)")
_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate(_PREFIXES.lower(), start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _quantity(text: str, units: dict[str, int], complaint: str) -> int:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or not (match[1] or match[2]) or match[3] not in units:
        raise ValueError(complaint)
    decimals = match[2] or ""
    # Integers throughout, so that 3.5T is exact.
    value: int = int(match[1] + decimals) * units[match[3]] // 10 ** len(decimals)
    if value >= 1 << 63 or (value == 0 and int(match[1] + decimals)):
        raise ValueError(complaint)
    return value


def parse_size(text: str) -> Bytes:
    return Bytes(_quantity(text, _SIZE_UNITS, "is not a size; write it like 512M, 1.5G or 2TB"))


def parse_rate(text: str) -> BytesPerSecond:
    size = text.strip().lower().removesuffix("/s")
    return BytesPerSecond(_quantity(size, _SIZE_UNITS, "is not a rate; write it like 50MB/s or 1G"))


def parse_duration(text: str) -> Seconds:
    return Seconds(_quantity(text, _TIME_UNITS, "is not a duration; write it like 90s, 5m or 1h"))


def format_size(size: float) -> str:
    """Binary units, to one decimal, in a form that `parse_size` reads."""
    for power in range(len(_PREFIXES), 0, -1):
        if size >= 1024**power:
            return f"{size / 1024**power:.1f}".removesuffix(".0") + _PREFIXES[power - 1]
    return f"{size:.0f}B"
