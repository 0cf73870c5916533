"""Small random changes to bytes, and to values so that the syntax stays sound."""

import json
from copy import deepcopy

from replay._interaction import streams

TOKENS = [
    *(bytes([byte]) for byte in b'\0\xff\xc3\n\r"\\{}[],:&*!-# \x91\xc1\xdd\xc7'),
    *(b"\r\n\r\n", b"\n\n", b"data: ", b"event: error\n", b"[DONE]", b"--", b"\xef\xbb\xbf"),
    *(b"\\ud83d", b"1e999", b"NaN", b"9" * 5000, b"[" * 2000, b"\xff\xff\xff\xff", b"\x1f\x8b"),
    *(b"!!binary ", b"!!int ", b"&a ", b"*a", b"<<: ", b"<think>", b"?"),
]
VALUES = [
    *(None, True, False, 0, 1, -1, 1.5, 10**9, 2**70, "", " ", "\n", "all", "é", "\ud83d", "{"),
    *("http://[", "a" * 3000, [], [[]], [None], [{}], [0, 1], {}, {"": {}}, {"$earlier": "all"}),
]


def of_bytes(random, data):
    for _ in range(random.choice([1, 1, 2, 5])):
        at, other = (random.randint(0, len(data)) for _ in range(2))
        end = at + random.choice([0, 1, 1, 4, 40])
        new = random.choice(
            [b"", random.randbytes(1), random.choice(TOKENS), data[other : other + 60]]
        )
        data = data[:at] + new + data[end:]
    return data[: random.randint(0, len(data))] if random.random() < 0.1 else data


def of_value(random, value):
    root = [deepcopy(value)]
    for _ in range(random.choice([1, 1, 2, 4])):
        slots = list(_slots(root))
        (holder, key), (source, name) = random.choice(slots), random.choice(slots)
        action = random.random()
        if action < 0.2 and holder is not root:
            del holder[key]
        elif action < 0.4 and holder is not root and isinstance(holder, list):
            holder.insert(key, deepcopy(random.choice(holder)))
        elif action < 0.4 and isinstance(holder, dict):
            holder[str(name)] = deepcopy(source[name])
        else:
            holder[key] = deepcopy(source[name] if action < 0.55 else random.choice(VALUES))
    return root[0]


def _slots(holder):
    for key, child in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(child, dict | list):
            yield from _slots(child)


def of_event(random, piece):
    """Of the JSON in a body, a line, a server-sent event or a frame, whose checksums are mended."""
    if frame := streams.read_frame(piece):
        if random.random() < 0.2:
            return bytes(streams.Frame(of_bytes(random, frame.head), frame.payload))
        return bytes(streams.Frame(frame.head, of_event(random, frame.payload)))
    start = min(filter((-1).__ne__, (piece.find(b"{"), piece.find(b"["))), default=0)
    end = len(piece.rstrip())
    try:
        value = json.loads(piece[start:end])
    except (ValueError, RecursionError):
        return of_bytes(random, piece)
    return piece[:start] + json.dumps(of_value(random, value)).encode() + piece[end:]


def of_events(random, pieces):
    pieces = list(pieces) or [b""]
    for _ in range(random.choice([1, 1, 3])):
        at, action = random.randrange(len(pieces)), random.random()
        if action < 0.7:
            pieces[at] = of_event(random, pieces[at])
        else:
            pieces[at] = random.choice([b"", random.choice(pieces), of_bytes(random, pieces[at])])
    return b"".join(pieces)
