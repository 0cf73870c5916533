"""One-time downloads, such as a tokenizer's data.

Whichever test comes first on a cold machine makes the request, so it is kept beside the cassettes
and in none of them.
"""

import hashlib
from pathlib import Path

from replay._cassette import files
from replay._interaction import Request, Response, urls
from replay._run.exchange import Exchange


class Downloads:
    def __init__(self, home: Path) -> None:
        self._folder = home / "cassettes" / ".downloads"
        self._fetched: list[Exchange] = []

    def find(self, request: Request) -> Response | None:
        file = self._file(request)
        return Response(200, body=file.read_bytes()) if file.is_file() else None

    def fetch(self, request: Request) -> Exchange:
        self._fetched.append(exchange := Exchange(request, "world"))
        return exchange

    def save(self) -> None:
        for fetched in (exchange.interaction() for exchange in self._fetched):
            response = fetched.response
            if response and response.status == 200 and not (response.abandoned or fetched.error):
                self._folder.mkdir(parents=True, exist_ok=True)
                files.write_atomically(self._file(fetched.request), response.body)

    def _file(self, request: Request) -> Path:
        path = urls.split(request.url).path.encode(errors="surrogateescape")
        return self._folder / hashlib.sha256(path).hexdigest()[:16]
