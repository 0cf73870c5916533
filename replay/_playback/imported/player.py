"""The player of an imported cassette, and the wording of its misses.

It answers in the caller's own wire format, so a run's traffic is that of an ordinary run, and its
take is an ordinary cassette.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from replay._cassette.cassette import Cassette
from replay._interaction import urls
from replay._interaction.json_body import to_text
from replay._interaction.messages import Interaction, Lane, Request, Response
from replay._matching import classify
from replay._matching.normalize import NormalizedRequest
from replay._playback.earlier_turns import EarlierTurns
from replay._playback.imported import common_form, tool_results
from replay._playback.imported.common_form import parsed
from replay._playback.imported.normalize import (
    NEW_MESSAGES,
    ImportedNormalizer,
    provider_for,
    unwrapped,
)
from replay._playback.imported.reply_writers import write_reply
from replay._playback.imported.tool_results import ToolResult, ToolResults
from replay._playback.misses import MissExplainer
from replay._playback.player import Decision, Miss, Player, Replay
from replay._playback.policy import LanePolicy
from replay._playback.recordings import Recordings
from replay._providers import gemini, openai_chat, registry
from replay._providers.base import Reply
from replay._providers.fields import Object, obj, objs
from replay._settings import Settings
from replay._text import shorten

_CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)  # What every provider takes back.


class ImportedPlayer(Player):
    """The decisions of a run whose cassette holds messages and tool results, and no traffic."""

    normalizer: ImportedNormalizer

    def __init__(
        self,
        cassette: Cassette,
        settings: Settings,
        policy: LanePolicy,
        redact: Callable[[str], str],
        traffic: Callable[[], Sequence[Interaction]],
    ) -> None:
        super().__init__(cassette, settings, policy, redact, traffic)
        self.description = cassette.origin.imported
        self.normalizer = ImportedNormalizer(settings)
        recorded = self.recordings.interactions
        self.recordings = Recordings(recorded, self.normalizer, self.matcher, self._messages)
        if self.earlier_turns:
            self.earlier_turns = _EarlierTurns(
                self.recordings, self.matcher, settings.from_turn, settings.output_tools
            )
        self.results = ToolResults(
            cassette.interactions, self.reads, settings.reads, self.matcher.variables.filled
        )

    def departs_from_cassette(self) -> bool:
        """Always true, so that the first re-recording makes the cassette an ordinary one."""
        return True

    def latest_reply(self) -> Reply:
        """Return what the model last answered in this run."""
        for interaction in reversed(self.traffic()):
            provider = interaction.lane == "model" and provider_for(interaction.request)
            if provider and interaction.response:
                return provider.read_reply(interaction.response)
        return Reply()

    def result_text(self, result: ToolResult) -> str:
        """Return a result as the tool gave it, where a format is known to have wrapped it."""
        formats = (registry.provider_of(each.request) for each in reversed(self.traffic()))
        value = parsed(result.text)
        inner = unwrapped(value)
        if inner is value or next(filter(None, formats), None) is not gemini.PROVIDER:
            return result.text
        return tool_results.as_text(inner)

    def _replay(self, index: int, live: NormalizedRequest) -> Replay:
        recorded = self.recordings.interactions[index]
        provider = provider_for(live.request)
        response = recorded.response
        if recorded.request.url != common_form.URL or not provider or not response:
            return super()._replay(index, live)
        self.recordings.played[index] = True
        if response.status >= 400:  # One span covers all of an SDK's attempts.
            headers = (*response.headers, ("x-should-retry", "false"))
            return self._answer(live.request, replace(response, headers=headers), "model")
        reply = _with_ids(openai_chat.PROVIDER.read_reply(response), index)
        self.normalizer.calls |= {call.id: call for call in reply.calls}
        return self._answer(live.request, write_reply(provider, live.request, reply), "model")

    def _answer(self, request: Request, response: Response, lane: Lane = "world") -> Replay:
        return Replay(self.bindings.replayed(request, Interaction(request, response, lane=lane)))

    def _decide_world(self, request: Request) -> Decision:
        if result := self._take_result(request):
            response = tool_results.result_response(request, self.result_text(result))
            return self._answer(request, response)
        decision = super()._decide_world(request)
        if isinstance(decision, Miss) and (
            answer := tool_results.session_response(request, self._offered)
        ):
            return self._answer(request, answer)
        if not self.reads.includes(request) and not classify.background_kind(request):
            self.results.note_other_write()
        return decision

    def _take_result(self, request: Request) -> ToolResult | None:
        name, _ = tool_results.called(request)
        if name is None or any(stub.match(request) is not None for stub in self._stubs):
            return None
        by_state = self.policy.world == "by_state"
        return self.results.take(request, self.latest_reply().calls, by_state=by_state)

    @cached_property
    def _offered(self) -> list[Object]:
        """The tools that the model was offered, or if the source lost those, the ones it called."""
        requests = (each.request for each in self.recordings.interactions)
        offered = (tool for request in requests for tool in objs(request.fields.get("tools")))
        tools = {obj(tool.get("function")).get("name"): tool.get("function") for tool in offered}
        tools = tools or {result.name: {"name": result.name} for result in self.results.all}
        hidden = (None, *self.settings.output_tools, "final_result")  # The last is pydantic-ai's.
        return [obj(tool) for name, tool in tools.items() if name not in hidden]


def _with_ids(reply: Reply, index: int) -> Reply:
    """Give a reply and its calls ids that are the same on every run, and fit for any provider."""
    id = hashlib.sha256(f"{index} {reply.id!r}".encode()).hexdigest()[:24]
    calls = [
        call if _CALL_ID.fullmatch(call.id or "") else replace(call, id=f"call_{id}{number}")
        for number, call in enumerate(reply.calls)
    ]
    return Reply(reply.text, tuple(calls), usage=reply.usage, id=id)


class _EarlierTurns(EarlierTurns):
    """The turns before `from_turn`, matched on their new messages in any wire format."""

    def find(self, live: NormalizedRequest) -> int | None:
        def news(request: NormalizedRequest) -> NormalizedRequest:
            return replace(request, body={NEW_MESSAGES: request.body[NEW_MESSAGES]})

        if not provider_for(live.request):
            return None
        for index in self._indexes:
            recorded = news(self._recordings.normalized(index))
            if not self._recordings.played[index] and self._matcher.matches(recorded, news(live)):
                return index
        return None


class ImportedExplainer(MissExplainer):
    """The writer of misses that say what the source kept, and offer its results as stubs."""

    _player: ImportedPlayer

    def explain(self, miss: Miss, model_requests: int) -> str:
        request = miss.live.request
        if miss.live.lane == "model" and miss.cause == "unanswered" and not provider_for(request):
            path = self._redactor.text(urls.split(request.url).path)
            lines = [
                f"{self._hint.cassette} cannot answer model request {model_requests}, to {path}. "
                "An imported cassette holds only turns of a conversation, and answers as OpenAI "
                "chat or Responses, Anthropic or Gemini.",
                *self._fix("Re-record it:", "changed"),
            ]
        else:
            lines = [super().explain(miss, model_requests)]
        return "\n".join([*lines, "", f"The cassette was imported {self._player.description}."])

    def _stub(self, live: NormalizedRequest) -> list[str]:
        *lead, stub = super()._stub(live)
        request = live.request
        player = self._player
        name, _ = tool_results.called(request)
        if recorded := [_call(each) for each in player.results.all if each.name == name]:
            known = self._redactor.text("; ".join(dict.fromkeys(recorded)))
            return ["", f"  The source kept results for: {shorten(known, 300)}", *lead, stub]
        result = player.results.likeliest(request, player.latest_reply().calls)
        if result is None or "jsonrpc" in request.fields:
            return [*lead, stub]
        text = self._redactor.text(player.result_text(result))
        value = parsed(text)
        body = f"text={text!r}"
        if isinstance(value, dict | list):
            body = f"json={value!r}"
        return [
            "",
            f"The source kept only what {self._redactor.text(_call(result))} gave the model.",
            "If the tool passes this answer on as it is, add to the test:",
            f"{stub.removesuffix('json={...})')}{body})",
        ]


def _call(result: ToolResult) -> str:
    arguments = ", ".join(f"{name}={to_text(value)}" for name, value in result.args.items())
    return f"{result.name}({arguments})"
