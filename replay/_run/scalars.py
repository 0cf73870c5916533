"""The values that JSON lacks and that can be written as one string."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo


class Scalar(NamedTuple):
    tag: str
    read: Callable[[str], Any]
    write: Callable[[Any], str] = str


def _write_moment(moment: datetime | time) -> str:
    """With the zone's name in brackets, as in RFC 9557, since an offset knows no summer time."""
    zone = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
    return moment.isoformat() + (f"[{zone}]" if zone else "")


def _read_datetime(text: str) -> datetime:
    stamp, _, zone = text.removesuffix("]").partition("[")
    moment = datetime.fromisoformat(stamp)
    if not zone:
        return moment
    zoned = moment.replace(tzinfo=ZoneInfo(zone))
    return zoned if zoned.utcoffset() == moment.utcoffset() else zoned.replace(fold=1)


def _read_time(text: str) -> time:
    stamp, _, zone = text.removesuffix("]").partition("[")
    moment = time.fromisoformat(stamp)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


def _read_timedelta(text: str) -> timedelta:
    days, _, clock = text.rpartition(", ")
    hours, minutes, seconds = map(float, clock.split(":"))
    return timedelta(int(days.partition(" ")[0] or 0), seconds, hours=hours, minutes=minutes)


def _write_bytes(data: bytes) -> str:
    """Text stays text, where people and redaction can read it."""
    try:
        if b"\0" not in data and not data.startswith(b"base64:"):
            return data.decode()
    except UnicodeDecodeError:
        pass
    return f"base64:{b64encode(data).decode()}"


def _read_bytes(text: str) -> bytes:
    if text.startswith("base64:"):
        return b64decode(text.removeprefix("base64:"), validate=True)
    return text.encode()


BY_TYPE: dict[type, Scalar] = {
    float: Scalar("$float", float),  # NaN and the infinities.
    complex: Scalar("$complex", complex),
    Decimal: Scalar("$decimal", Decimal),
    Fraction: Scalar("$fraction", Fraction),
    bytes: Scalar("$bytes", _read_bytes, _write_bytes),
    bytearray: Scalar("$bytearray", lambda text: bytearray(_read_bytes(text)), _write_bytes),
    date: Scalar("$date", date.fromisoformat),
    datetime: Scalar("$datetime", _read_datetime, _write_moment),
    time: Scalar("$time", _read_time, _write_moment),
    timedelta: Scalar("$timedelta", _read_timedelta),
    UUID: Scalar("$uuid", UUID),
    type(Path()): Scalar("$path", Path, PurePath.as_posix),
    PurePosixPath: Scalar("$posix_path", PurePosixPath),
    PureWindowsPath: Scalar("$windows_path", PureWindowsPath),
}
BY_TAG = {scalar.tag: scalar for scalar in BY_TYPE.values()}
