"""A stream's text loses the same names as the whole text, wherever the events divide it."""

import json

import pytest

from replay._redaction.personal_fields import Personal
from replay._redaction.stand_ins import StandIns
from tests.support.secret_traffic import after, received


@pytest.mark.parametrize(
    "text",
    [
        "You are now on the Annual plan, as Joann asked of us.",
        "That is all done now. Will you need anything more?",
        "It goes out today to Ann Will, at the usual place.",
    ],
)
def test_every_division_gives_the_same_text(text):
    stand_ins = StandIns(key=b"key")
    stand_ins.add([Personal("Ann Will", "name")])
    for at in range(1, len(text)):
        events = "".join(f"data: {json.dumps({'text': t})}\n\n" for t in (text[:at], text[at:]))
        body = after(stand_ins, received(events, "text/event-stream")).response.text
        pieces = [json.loads(line[5:])["text"] for line in body.splitlines() if line]
        assert "".join(pieces) == stand_ins.text(text), pieces
