"""Which names hold a credential."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

from replay._redaction.regexes import Regex
from replay._redaction.scan import Place


class Secrecy(IntEnum):
    NONE = 0
    IF_RANDOM = 1  # The name has other uses, so the value must look like a credential too.
    SECRET = 2
    LISTED = 3  # By the user, so a value of any type goes.


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The word before "token" where it is a cursor, an idempotency key or a piece of a model's text.
_PLAIN_TOKENS = _set(
    "page paging pagination next prev previous forward backward continuation continue cursor "
    "scroll skip sync delta change resume resumption marker start starting end idempotency "
    "idempotence idempotent request creation progress max min num per first last stop bos eos "
    "pad unk sep cls mask total prompt completion input output"
)
_SECRET_KEYS = _set(
    "api secret access private subscription auth signing encryption master license admin "
    "consumer functions"
)
_MAYBE_SECRET_KEYS = _set("account app application client service session shared")
_PLAIN_HEADER_KEYS = _set("idempotency websocket partition cache surrogate routing public row")
_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "apikey", "accesskeyid", "secretstring"),
    *("secretkey", "privatekey", "accesskey", "accesstoken", "authtoken", "apitoken", "csrftoken"),
    *("refreshtoken", "sessiontoken", "clientassertion", "codeverifier", "mcpsessionid"),
)
_MAYBE_ENDINGS = ("credential", "credentials", "apikeys", "passwords", "secrets", "jwt", "cookies")
_IN_TRANSIT = _set("auth authentication authorization credential jwt signature sig hmac")
_IN_QUERY = _set("pass pwd jsessionid phpsessid")
_MAYBE_IN_QUERY = _set("key code appid sessionid")

# Every name that counts outside a query or header has one of the hints, and ends as `_ENDING`.
_HINTS = (
    "key",
    "token",
    "secret",
    "pass",
    "auth",
    "cookie",
    "credential",
    "jwt",
    "mcp",
    "client",
    "verifier",
)
_ENDING = Regex(
    r"(?:key(?<![\"'\s]key)(?:s|[_-]?id)?|token|secret(?:s|[_-]?string)?|pass(?:words?|wd|phrase)"
    r"|auth(?:orization)?|cookies?|credentials?|jwt|mcp.?session.?id|assertion|verifier)"
    r"(?:[\\\"'>\]]|[ \t]*+[:=]| [\w:]++=)"
)
_WORD = Regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_LONGEST_NAME = 100


class Names:
    def __init__(self, listed: Iterable[str]) -> None:
        self._listed = frozenset(map(_folded, listed))
        self._hints = [max(name.split("_"), key=len) for name in self._listed]

    def secrecy(self, name: str, place: Place) -> Secrecy:
        if self._listed:
            # A form writes a nested field as user[pin] or user.pin, and XML as ns:pin.
            folded = _folded(name)
            leaf = folded.removesuffix("[]").rstrip("]").replace("[", ".").replace(":", ".")
            if folded in self._listed or leaf.rpartition(".")[2] in self._listed:
                return Secrecy.LISTED
        return _well_known(name, place) if len(name) <= _LONGEST_NAME else Secrecy.NONE

    def may_be_in(self, text: str) -> bool:
        lower = text.lower()
        if "=" in lower or any(h in lower or not h.isascii() for h in self._hints):
            return True
        return any(map(lower.__contains__, _HINTS)) and bool(_ENDING.compiled.search(lower))


def _folded(name: str) -> str:
    return name.lower().replace("-", "_")


@lru_cache(maxsize=4096)
def _well_known(name: str, place: Place) -> Secrecy:
    words = [word.lower() for word in _WORD.compiled.findall(name)]
    before, last = ["", "", *words][-2:]
    whole = "".join(words)
    if whole.endswith(_ENDINGS) or (last == "key" and before in _SECRET_KEYS):
        return Secrecy.SECRET
    if last == "token":
        # AWS's ClientToken is an idempotency key, and Vault's client_token a credential.
        plain = before in _PLAIN_TOKENS or name in ("ClientToken", "clientToken")
        return Secrecy.NONE if plain else Secrecy.SECRET
    if whole in ("cookie", "setcookie", "setcookie2", "proxyauthorization"):
        return Secrecy.SECRET
    if place != "field" and (last in _IN_TRANSIT or (place == "query" and whole in _IN_QUERY)):
        return Secrecy.SECRET
    if place == "header" and last == "key":
        return Secrecy.NONE if before in _PLAIN_HEADER_KEYS else Secrecy.SECRET
    maybe = (
        whole.endswith(_MAYBE_ENDINGS)
        or whole in ("auth", "authorization")
        or (last == "key" and before in _MAYBE_SECRET_KEYS)
        or (place == "query" and whole in _MAYBE_IN_QUERY)
    )
    return Secrecy.IF_RANDOM if maybe else Secrecy.NONE
