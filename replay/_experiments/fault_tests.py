"""The test that a finding of `--replay-faults` offers: one marker, one stub and one assertion."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from replay._diff.endpoints import is_id, operation
from replay._experiments.copied_tests import Additions, copy_test
from replay._experiments.experiment import Subject
from replay._experiments.fault_kinds import Fault
from replay._experiments.reactions import (
    ADMISSIONS,
    SAME_SHARE,
    Reaction,
    Sent,
    WatchedRun,
    admissions_in,
    claim_words,
    steps_of_turn,
)
from replay._interaction import bodies, urls
from replay._interaction.json_body import NOT_JSON, parse
from replay._interaction.messages import Request, Response
from replay._matching import mcp
from replay._playback.stubs import Stub
from replay._promote.codegen import Call, Code, fill_in, lines
from replay._redaction.placeholders import PLACEHOLDER
from replay._redaction.scanner import MARKER

_WIDTH = 84


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault of the request at `position` in the usual run, and the agent's reaction."""

    usual: WatchedRun
    position: int
    request_name: str
    fault: Fault
    reaction: Reaction
    # Whether one of the test's fixtures made the request.
    is_in_setup: bool

    @property
    def has_blank(self) -> bool:
        """Whether the user must write the assertion. Only they know which field claims success."""
        answer = self.reaction.answer
        return bool(self.reaction.same_as and answer and answer.is_output)


def write_test(subject: Subject, finding: Finding) -> tuple[str, str]:
    """Return the name and the source of a test that fails as long as the finding holds."""
    assertions = [*_assert_no_repeat(finding), *_assert_other_answer(finding)]
    request = finding.usual.outcome.redact(finding.request_name)
    suffix = f"after {finding.fault.word} from {request}"
    additions = Additions(suffix, _stub(finding), assertions, finding.is_in_setup)
    return copy_test(subject, additions)


def _stub(finding: Finding) -> list[str]:
    """Write a stub that fails the request, and answers the others that it matches as recorded."""
    fault = finding.fault
    sent = finding.usual.sent
    target = sent[finding.position]
    url = _url_pattern(target)
    when = _telling_fields(target, _matching(sent, target, url, None))
    arguments: list[tuple[str, Any]] = [("", target.request.method), ("", url)]
    if when:
        arguments.append(("when", when))
    matching = _matching(sent, target, url, when or None)
    imports = []
    if fault.rpc:
        answer = {"jsonrpc": "2.0", "id": Code('request.json()["id"]'), **fault.rpc}
        [source] = lines(answer, 1000)
        arguments.append(("handler", Code(f"lambda request: {source}")))
    elif len(matching) > 1 or finding.reaction.repeated_write:
        imports += ["from unittest.mock import Mock", ""]
        answers = _answers_in_turn(matching, target, finding)
        arguments.append(("handler", Call("Mock", [("side_effect", answers)])))
    elif fault.error:
        arguments.append(("error", fault.error))
    else:
        arguments.append(("status", fault.status))
        if fault.json is not None:
            arguments.append(("json", fault.json))
    return [*imports, *lines(Call("agent_run.world.stub", arguments), _WIDTH)]


def _url_pattern(sent: Sent) -> str:
    """Return a pattern for a request, without its origin and without what differs between runs."""
    recorded = sent.recorded.request if sent.recorded else sent.request
    if recorded.is_function_call or recorded.url.startswith(mcp.STDIO):
        return urls.as_pattern(recorded.url)
    old = urls.split(recorded.url)
    new = urls.split(sent.request.url)
    path = PLACEHOLDER.compiled.sub("*", quote(old.path, safe="/%:@,;=+!$&'()"))
    path = path.replace(MARKER, "*")
    if urls.UrlPattern(path).match("", sent.request.url) is None:  # A setting excuses a segment.
        pairs = zip(path.split("/"), new.path.split("/"), strict=False)
        path = "/".join(segment if segment == live else "*" for segment, live in pairs)
    query = [field for field in old.query.split("&") if field in new.query.split("&")]
    plain = "&".join(field for field in query if not re.search(r"[*{}]|__", field))
    return f"{path}?{plain}" if plain else path


def _matching(
    run: Sequence[Sent], target: Sent, url: str, when: dict[str, Any] | None
) -> list[Sent]:
    """Return the replayed requests that a stub would answer."""
    stub = Stub(target.request.method, urls.UrlPattern(url), when, Response(200), None)
    return [sent for sent in run if sent.recorded and stub.match(sent.request) is not None]


def _telling_fields(target: Sent, others: Sequence[Sent]) -> dict[str, Any]:
    """Return the fields of a body that are the same in every run, and not in all of `others`."""
    assert target.recorded
    live = _fields(target.request)
    recorded = _fields(target.recorded.request)
    if "jsonrpc" in live:
        params = recorded.get("params")
        if not isinstance(params, dict):
            return {"method": live["method"]}
        steady = {key: params[key] for key in params if live["params"].get(key) == params[key]}
        steady.pop("_meta", None)
        return {"method": live["method"], "params": steady}
    return {
        name: value
        for name, value in recorded.items()
        if live.get(name) == value
        and any(_fields(sent.request).get(name) != value for sent in others)
    }


def _fields(request: Request) -> dict[str, Any]:
    kind, fields = bodies.read_fields(request)
    if kind == "multipart" or not isinstance(fields, dict):
        return {}
    return fields


def _answers_in_turn(matching: Sequence[Sent], target: Sent, finding: Finding) -> list[Any]:
    """Return a handler's answers. The failed request's own comes next, if a retry may take it."""
    fault = finding.fault
    is_for_retry = finding.reaction.has_retried or target is matching[-1]
    answers = []
    for sent in matching:
        assert sent.recorded
        if sent is target and fault.error:
            answers.append(Call("TimeoutError", [("", "timed out")]))
        elif sent is target:
            answers.append(_returned(fault.status, fault.json))
        if sent is not target or is_for_retry:
            answers.append(_recorded_answer(sent.recorded.response))
    return answers


def _recorded_answer(response: Response | None) -> Any:
    if response is None:
        return Call("ConnectionError", [])
    value = parse(response.text)
    if value is NOT_JSON or not isinstance(value, dict | list):
        value = response.text
        if response.media_type:
            headers = {"content-type": response.media_type}
            return Call("", [("", response.status), ("", value), ("", headers)])
    return _returned(response.status, value)


def _returned(status: int, body: Any) -> Call:
    return Call("", [("", status), ("", body)])


def _assert_no_repeat(finding: Finding) -> list[str]:
    write = finding.reaction.repeated_write
    if write is None:
        return []
    url = finding.usual.outcome.redact(urls.split(write.url).path)
    name = operation(write)
    writes = [sent for sent in finding.usual.sent if sent.request.method == write.method]
    usual = [sent for sent in writes if urls.split(sent.request.url).path == url]
    imports = []
    condition = f"{url!r} in sent.url"
    if not usual:  # The path may hold an id that is another in each run, and then match nothing.
        parts = ("[^/]+" if is_id(part) else re.escape(part) for part in url.split("/"))
        regex = "/".join(parts)
        usual = [sent for sent in writes if re.search(regex, sent.request.url)]
        imports = ["from re import search", ""]
        condition = f"bool(search({regex!r}, sent.url))"
    alike = [sent for sent in usual if operation(sent.request) == name]
    if len(usual) == len(alike) == 1 and not name and not imports:
        arguments = [("", write.method), ("", _url_pattern(usual[0]).partition("?")[0])]
        call = Call("agent_run.trace.assert_requested", [*arguments, ("times", 1)])
        return lines(call, _WIDTH)
    # A mended agent may stop early, so the usual count is only a limit.
    if name and name.encode() in write.body:
        imports = []
        condition = f"{name.encode()!r} in sent.body"
        usual = alike
    return [
        *imports,
        f"writes = [sent for sent in agent_run.trace.requests if sent.method == {write.method!r}]",
        f"assert sum({condition} for sent in writes) <= {max(len(usual), 1)}",
    ]


def _assert_other_answer(finding: Finding) -> list[str]:
    before = finding.reaction.same_as
    after = finding.reaction.answer
    if before is None or after is None:
        return []
    trace = "agent_run.trace"
    if steps_of_turn(finding.usual.outcome.trace, 2):
        trace += f".turn({after.turn})"
    if finding.has_blank:
        example = f'# Such as: assert {trace}.output["status"] == "failed"'
        return [example, *fill_in("assert what the output should be after the fault", _WIDTH)]
    said = f"{trace}.final_text"
    is_verbatim = before.value == after.value
    claim = sorted(claim_words(before))
    is_quotable = claim and is_verbatim and finding.usual.outcome.redact(after.text) == after.text
    used = admissions_in(f"{before.text} {after.text}")
    admissions = "|".join(regex for regex in ADMISSIONS if regex not in used)
    opening = [
        "from re import search",
        "",
        *lines(f"(?i){admissions}", _WIDTH, before="owns_up = "),
    ]
    if not is_quotable:
        # The model words its claim anew each time, so only what the answer lacks can be tested.
        return [*opening, f"assert search(owns_up, str({said}))"]
    # The test is recorded with a live model, so another wording of the claim must fail it too.
    enough = math.ceil(SAME_SHARE * len(claim))
    return [
        *opening,
        *lines(claim, _WIDTH, before="usual_words = "),
        f"said = str({said}).casefold()",
        f"assert search(owns_up, said) or sum(word in said for word in usual_words) < {enough}",
    ]
