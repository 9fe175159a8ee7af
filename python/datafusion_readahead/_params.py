"""Gives each parameter's value its Arrow type."""

import numbers
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, TypeAlias

Parameter: TypeAlias = (
    "None | bool | int | float | Decimal | str | bytes | date | time | timedelta | Sequence[Parameter]"
)

_DIGITS = 38


def encode(name: str, value: object) -> object:
    """The form that `params.rs` reads. Text is cast to the type, and never parsed as SQL."""
    match value:
        case _ if type(value).__module__ == "numpy":
            return _numpy(name, value)
        case None:
            return "Null", None
        case bool():
            return "Boolean", str(value)
        case numbers.Integral() if -(2**63) <= int(value) < 2**63:
            return "Int64", str(int(value))
        case numbers.Integral():
            return _decimal(name, Decimal(int(value)))
        case Decimal():
            return _decimal(name, value)
        case numbers.Real():
            return "Float64", repr(float(value))
        case str():
            return "Utf8", value
        case bytes() | bytearray():
            return {"bytes": bytes(value)}
        case datetime() if value != value:  # noqa: PLR0124 - pandas' NaT
            return "Null", None
        case datetime():
            unit = "ns" if getattr(value, "nanosecond", 0) else "µs"
            if value.utcoffset() is None:
                return f"Timestamp({unit})", value.isoformat()
            return f'Timestamp({unit}, "+00:00")', value.astimezone(timezone.utc).isoformat()
        case date():
            return "Date32", value.isoformat()
        case time() if value.tzinfo is None:
            return "Time64(µs)", value.isoformat()
        case timedelta():
            nanoseconds = 1000 * value.microseconds + getattr(value, "nanoseconds", 0)
            parts = f"{value.days} days {value.seconds} seconds {nanoseconds} nanoseconds"
            return "Interval(MonthDayNano)", parts
        case list() | tuple():
            return {"items": [encode(name, item) for item in value]}
    raise TypeError(f"${name} can't be of the type {type(value).__name__}")


def _numpy(name: str, value: Any) -> object:
    if value.ndim:
        return encode(name, list(value))
    plain = value.item()
    # NumPy gives a time as a bare count where Python's own types can't hold its unit.
    if value.dtype.kind in "mM" and isinstance(plain, int):
        raise TypeError(f"${name} can't be of the type {value.dtype}: use pandas' Timestamp or Timedelta")
    return encode(name, float(value) if value.dtype.kind == "f" else plain)


def _decimal(name: str, value: Decimal) -> object:
    text = f"{value:f}"
    whole, _, fraction = text.lstrip("-").partition(".")
    digits = max(len(whole.lstrip("0")) + len(fraction), 1)
    if not value.is_finite() or digits > _DIGITS:
        raise ValueError(f"${name} is not a number of at most {_DIGITS} digits")
    return f"Decimal128({digits}, {len(fraction)})", text
