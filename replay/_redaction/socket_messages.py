"""Redaction rules applied to the messages of a WebSocket.

The server streams texts in pieces, so each run of its messages is scanned as a stream. A message
of the client's is scanned alone. Audio is never scanned: it has no text, only chance matches.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from replay._interaction.bodies import decode_text
from replay._interaction.websocket import Message
from replay._redaction import streamed_text
from replay._redaction.scanner import Rules, apply, scan


def rewrite_sent(messages: list[Message], rules: Rules) -> None:
    """Apply `rules` to the client's messages in `messages`."""
    for index, message in enumerate(messages):
        if message.kind == "send":
            messages[index] = _rewrite_alone(message, rules)


def rewrite_received(messages: list[Message], rules: Rules) -> None:
    """Apply `rules` to the server's messages in `messages`."""
    whole = set()
    for index, message in enumerate(messages):
        if message.kind != "receive" or _is_json(message):
            continue
        # Plain text may be a whole value, which must not run into the next message.
        messages[index] = _rewrite_alone(message, rules)
        if messages[index] is not message or message.form in ("bytes", "close"):
            whole.add(index)
    for run in _streams(messages, whole):
        texts = streamed_text.rewrite([messages[index].text for index in run], rules)
        for index, text in zip(run, texts, strict=True):
            if text != messages[index].text:
                messages[index] = replace(messages[index], text=text)


def _is_json(message: Message) -> bool:
    return message.form in ("text", "binary") and message.text.startswith(("{", "["))


def _streams(messages: Sequence[Message], whole: set[int]) -> Iterator[list[int]]:
    """Yield the indexes of each run of the server's messages that may hold one text."""
    run: list[int] = []
    is_interrupted = False
    for index, message in enumerate(messages):
        if index in whole or (message.kind == "send" and not message.is_audio_chunk):
            is_interrupted = True
        elif message.kind == "receive":
            # The client may speak in the middle of a model's reply.
            goes_on = run and '"delta"' in message.text and '"delta"' in messages[run[-1]].text
            if is_interrupted and not goes_on:
                yield run
                run = []
            is_interrupted = False
            run.append(index)
    yield run


def _rewrite_alone(message: Message, rules: Rules) -> Message:
    if message.form != "bytes":
        text = apply(message.text, scan(message.text, rules))
        return message if text == message.text else replace(message, text=text)
    text = decode_text(message.data, errors="surrogateescape")
    edited = apply(text, rules.in_binary(text))
    if edited == text:
        return message
    data = edited.encode(errors="surrogateescape")
    return replace(message, text=json.dumps({"bytes": len(data)}), data=data)
