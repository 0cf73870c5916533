"""What makes a cassette's file unfit to commit: damage, a leak, size, a model error or age.

`check_file` is the whole of `replay check`. `check_saved` makes the same checks on each cassette as
it is saved, so the command rejects no fresh recording that was not warned of.
"""

import re
import shlex
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from replay._cassette import files, formats
from replay._cassette.cassette import Cassette, in_lanes, redact_cassette
from replay._errors import ReplayError
from replay._interaction import websocket
from replay._interaction.messages import Interaction, Request, Response
from replay._providers import registry
from replay._redaction.key_patterns import find_known_keys
from replay._redaction.secrets import Redactor, find_credentials, redactor_for
from replay._regex import Regex
from replay._settings import Settings
from replay._text import plural

Kind = Literal["damage", "leak", "size", "model error", "age"]

_MAX_PLACES_SHOWN = 5
_YAML_COMMENT = Regex(r"^[ \t]*#.*", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Finding:
    """One fault of a file. Its texts never quote a credential."""

    kind: Kind
    # The fault and its remedy, to follow the file's name.
    message: str
    # Other words for someone who has just recorded the file, where the remedy differs.
    message_on_save: str | None = None

    @property
    def warning(self) -> str:
        """The text of the warning that is given when the file is saved."""
        return self.message_on_save or f"it {self.message}"


@dataclass(frozen=True, slots=True)
class FileReport:
    """The findings for one file, with its cassette if the file loads."""

    cassette: Cassette | None
    findings: list[Finding]


def check_file(
    path: Path,
    settings: Settings,
    *,
    named: bool = True,
    max_size: int | None = None,
    max_age: timedelta | None = None,
) -> FileReport:
    """Find every fault of a file. A sound file of another kind has none, unless it was `named`."""
    redactor = redactor_for(settings)
    data = b""
    cassette = None
    findings: list[Finding] = []
    try:
        data = files.read_file(path)
        cassette = files.load_if_cassette(data, str(path), named=named)
        if cassette is None:
            return FileReport(None, [])
    except ReplayError as error:
        findings.append(Finding("damage", str(error).removeprefix(f"{path} ").replace("\n", " ")))
    findings += _check_leaks(data, str(path), cassette, redactor)
    findings += _check_size(len(data), path, max_size or _usual_limit(cassette))
    if cassette is not None:
        findings += _check_recording(cassette, settings, max_age)
    redacted = [replace(finding, message=redactor.text(finding.message)) for finding in findings]
    return FileReport(cassette, redacted)


def check_saved(cassette: Cassette, path: Path, settings: Settings) -> list[Finding]:
    """Find the faults of a file that was just written from `cassette`.

    The traffic has just been redacted, so the file is not read and searched again, which would
    double the cost of saving. The origin has not been, and its `bug` is the user's own text.
    """
    findings = []
    if _origin_leaks(cassette, redactor_for(settings)):
        message = "holds a credential (origin). Remove it, and revoke it if the file was shared."
        findings.append(Finding("leak", message))
    findings += _check_size(path.stat().st_size, path, _usual_limit(cassette))
    # Writing the summary has read these replies already.
    answered = {id(step.interaction) for step in cassette.trace.steps if not step.reply.error}
    findings += _check_recording(cassette, settings, None, answered)
    return findings


def model_errors(interactions: Sequence[Interaction]) -> list[str]:
    """Name the model's errors that a cassette is unlikely to hold on purpose.

    The words are ours, since a provider's message may quote a key.
    """
    errors = list(map(str, error_statuses(interactions)))
    for interaction in interactions:
        if interaction.lane != "model" or interaction.cancellation:
            continue
        if interaction.error:
            errors.append(f"connection: {interaction.error.kind}")
        elif _has_error_inside_200(interaction):
            errors.append("inside a 200")
    return list(dict.fromkeys(errors))


def find_leaks(data: bytes, name: str, cassette: Cassette | None, redactor: Redactor) -> list[str]:
    """List the places in a file that hold a credential. `cassette` is `None` if it is damaged."""
    places = []
    if cassette is not None:
        places += find_credentials(cassette.interactions, redactor)
        if _origin_leaks(cassette, redactor):
            places.append("origin")
        places += _leaks_outside_traffic(data, name, redactor)
    return list(dict.fromkeys(places or _known_keys(data, name)))


def _check_leaks(
    data: bytes, name: str, cassette: Cassette | None, redactor: Redactor
) -> Iterator[Finding]:
    places = find_leaks(data, name, cassette, redactor)
    if not places:
        return
    listed = "; ".join(places[:_MAX_PLACES_SHOWN])
    if len(places) > _MAX_PLACES_SHOWN:
        listed += f"; and {len(places) - _MAX_PLACES_SHOWN:,} more"
    remedy = "Remove it"
    # Rewriting a file of vcrpy's would change its dialect, which its own tests may need.
    if cassette is not None and not formats.is_vcr_file(data, name):
        quoted = shlex.quote(name)
        remedy += f" with `replay convert {quoted} {quoted}`"
    yield Finding(
        "leak", f"holds a credential ({listed}). {remedy}, and revoke it if the file was shared."
    )


def _usual_limit(cassette: Cassette | None) -> int:
    """Return the size past which a file is large. A socket's audio is one line, and is excused."""
    interactions = cassette.interactions if cassette else []
    return files.LARGE_BYTES + sum(map(websocket.stored_audio_size, interactions))


def _check_size(size: int, path: Path, limit: int) -> Iterator[Finding]:
    if size <= limit:
        return
    fault = f"is too large ({size:,} bytes; the limit is {limit:,})."
    if _is_msgpack(path):
        yield Finding("size", f"{fault} Stub its largest responses.")
    else:
        yield Finding(
            "size",
            f"{fault} Convert it to .msgpack, or stub its largest responses.",
            f"it is large ({size / 2**20:.1f} MB). A .msgpack cassette suits such traffic.",
        )


def _check_recording(
    cassette: Cassette, settings: Settings, max_age: timedelta | None, answered: Container[int] = ()
) -> Iterator[Finding]:
    """Find the faults that recording again would cure: model errors and age.

    `answered` has the ids of interactions whose replies are known to hold no error.
    """
    interactions = in_lanes(cassette.interactions, settings)
    model_calls = [interaction for interaction in interactions if interaction.lane == "model"]
    advice = "Re-record it with --replay-record=model."
    if all(registry.is_pure(call.request) for call in model_calls):
        # Under `model` an equal embedding is replayed, which would renew nothing.
        advice = "Re-record it with --replay-record=all."
    if errors := model_errors(
        [call for call in model_calls if call.error or id(call) not in answered]
    ):
        fault = f"holds an error from the model ({', '.join(errors)})"
        yield Finding(
            "model error",
            f"{fault}. {advice}",
            f"it {fault}, which will be replayed. "
            "Record it again unless that is what the test is about.",
        )
    date = cassette.origin.date
    if max_age and date and datetime.now(UTC) - date > max_age:
        limit = plural(max_age.days, "day")
        yield Finding("age", f"is too old (from {date:%Y-%m-%d}, more than {limit} ago). {advice}")


def _has_error_inside_200(interaction: Interaction) -> bool:
    response = interaction.response
    if response is None or response.status != 200:
        return False
    provider = registry.provider_of(interaction.request)
    if provider is None:
        return False
    reply = provider.read_reply(response)
    return bool(reply.error) and not reply.pending


def _origin_leaks(cassette: Cassette, redactor: Redactor) -> bool:
    return redact_cassette(replace(cassette, interactions=[]), redactor).origin != cassette.origin


def _leaks_outside_traffic(data: bytes, name: str, redactor: Redactor) -> Iterator[str]:
    """Search what loading passes over: comments, noisy headers and the summary."""
    file_format = formats.format_of(name)
    document = file_format.parse(data)
    if file_format.encoding == "yaml":
        text = file_format.text(data)
        for comment in _YAML_COMMENT.compiled.finditer(text):
            if redactor.text(comment[0]) != comment[0]:
                yield _line(text, comment.start())
    if file_format.is_vcr(document):
        yield from _in_vcr_headers(document, redactor)
    elif redactor.value(document.get("summary")) != document.get("summary"):
        yield "summary"


def _known_keys(data: bytes, name: str) -> list[str]:
    """Search the raw file for keys of a known pattern. A file of no format is read as JSON is."""
    file_format = formats.find_format(name) or formats.format_of(".json")
    text = file_format.text(data)
    starts = [start for start, _ in find_known_keys(text)]
    if file_format.encoding == "msgpack":
        return [f"byte {start:,}" for start in starts]
    return [_line(text, start) for start in starts]


def _is_msgpack(path: Path) -> bool:
    file_format = formats.find_format(path)
    return file_format is not None and file_format.encoding == "msgpack"


def error_statuses(interactions: Iterable[Interaction]) -> list[int]:
    """List the model statuses that mean a bad key, a rate limit or an outage."""
    statuses = {i.response.status for i in interactions if i.lane == "model" and i.response}
    return sorted(status for status in statuses if status in (401, 403, 429) or status >= 500)


def _in_vcr_headers(document: Any, redactor: Redactor) -> list[str]:
    """Search the stored headers, since loading drops the noisy ones but the file holds them."""
    from replay._cassette import vcr

    heads = [
        Interaction(
            Request(request.method, "", vcr.marked_headers(request.headers)),
            Response(response.status, vcr.marked_headers(response.headers)),
        )
        for request, response, _ in vcr.read_interactions(document)
    ]
    return find_credentials(heads, redactor)


def _line(text: str, at: int) -> str:
    number = text.count("\n", 0, at) + 1
    return f"line {number:,}"
