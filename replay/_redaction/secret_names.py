"""The names that credentials go by, and how strongly each says that its value is one.

A name is read as words, so `X-API-Key`, `apiKey` and `API_KEY` are alike. Its last word decides,
with the word before it. Words such as `confirmation` and `2` are first taken off the end.
A plain name with other words after it, as in `API_KEY_OPENAI`, is a doubtful one.
"""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

from replay._redaction.ordinary_words import word_set
from replay._redaction.scanner import ScanPosition
from replay._redaction.secret_syntax import COMMAND_HINTS
from replay._regex import Regex

# Last words that say which copy or encoding of a value this is.
_QUALIFIERS = word_set(
    "confirmation confirm confirmed conf again repeat repeated retype verify verification check "
    "new old current value val text string str plain plaintext raw hash digest base b hex data "
    "prod production dev staging test live"
)
# Words after a secret's name that make it the name of a fact about the secret.
_ATTRIBUTES = word_set(
    "id ids uid uuid name names arn ref url uri path file dir type kind format version by at "
    "prefix suffix last hint fingerprint thumbprint policy algorithm algo method scheme encoding "
    "address mint contract owner user username label field header env var selector request "
    "ticket"
)
# First words that make a name a question or an action: is_secret, forgot_password.
_VERBS = word_set(
    "is has no requires require need needs use uses using show hide forgot change reset enable "
    "allow can should remember generate"
)
# The word before "token" where it is a cursor, an idempotency key or a piece of a model's text.
_HARMLESS_BEFORE_TOKEN = word_set(
    "page paging pagination next prev previous forward backward continuation continue cursor "
    "scroll skip sync delta change resume resumption marker start starting end idempotency "
    "idempotence idempotent request creation progress max min num per first last stop bos eos "
    "pad unk sep cls mask total prompt completion input output"
)
# The word before "token" where it is a coin.
_COIN_BEFORE_TOKEN = word_set("to from buy sell base quote source target src dst native reward")
# The word before "token" or "secret" where it is a credential.
_PLAIN_BEFORE_TOKEN = word_set(
    "access refresh auth authentication authorization oauth api id identity session bearer csrf "
    "xsrf security private secret client consumer app bot admin webhook signing shared jwt hmac "
    "otp totp key token cookie"
)
# The word before "key" where it is a credential, where it may be one, and where it is none.
_PLAIN_BEFORE_KEY = word_set(
    "api secret access private subscription auth signing encryption master license admin "
    "consumer functions"
)
_DOUBTFUL_BEFORE_KEY = word_set("account app application client service session shared")
_HARMLESS_BEFORE_KEY = word_set(
    "idempotency idempotence websocket partition cache surrogate routing public pub publishable "
    "row sort range hash foreign object s storage file dedup dedupe deduplication lookup site "
    "host next start last page cursor group item record entity thread message trace"
)
# The word before "pass" where it is short for "password".
_PLAIN_BEFORE_PASS = word_set(
    "db database user admin root smtp mail email ftp ssh become sudo auth login new old "
    "confirm key store redis mysql pg ldap bind wifi http basic default"
)
# How a name ends, once it is in lower case and without separators.
_PLAIN_ENDINGS = (
    *("password", "passwords", "passwd", "passphrase", "passcode", "apikey", "accesskeyid"),
    *("secretstring", "secretvalue", "clientsecret", "appsecret", "apisecret", "secretkey"),
    *("privatekey", "accesskey", "accesstoken", "authtoken", "apitoken", "csrftoken"),
    *("refreshtoken", "sessiontoken", "clientassertion", "codeverifier", "mcpsessionid"),
    *("requirepass", "masterauth", "storepass", "keypass", "rootpw", "bindpw", "seedphrase"),
    *("recoveryphrase", "recoverycodes", "backupcodes", "passwort", "kennwort", "wachtwoord"),
    *("contraseña", "contrasena", "motdepasse"),
)
_PLAIN_LAST_WORDS = word_set("pwd pw psw pswd psk senha")
_DOUBTFUL_ENDINGS = (
    *("token", "secret", "secrets", "credential", "credentials", "creds", "apikeys", "jwt"),
    *("cookies", "bearer", "totp"),
)
_COOKIE_HEADERS = word_set("cookie setcookie setcookie2 proxyauthorization")
# The last word of the name of a header or a query parameter.
_PLAIN_IN_HEADER = word_set(
    "auth authentication authorization credential jwt signature sig hmac token secret key pass"
)
_PLAIN_IN_QUERY = word_set("authorization credential jwt sig hmac jsessionid phpsessid")
_DOUBTFUL_IN_QUERY = word_set("auth authentication signature")
_GENERATED_IN_QUERY = word_set("appid sessionid ticket")
_AUTHENTICATING = ("auth", "cookie", "api_key", "apikey", "subscription_key", "_token")

# For the cheap look, in lower case. A text that holds one of these is read closely.
_RARE_HINTS = (
    *("secret", "passw", "pw", "psw", "psk", "cred", "jwt", "cookie", "bearer", "senha", "kennw"),
    *("wachtw", "contrase", "verifier", "totp", "api_key", "apikey", "api key"),
    *COMMAND_HINTS,
)
# Several hints hold each of these, so that one search of a text rules them all out.
_STEMS = ("pass", "key", "sec", "ps", "sql", "cred", "auth", " -", "j")
_END_OF_NAME = (
    r"(?:[_.-]?(?:\d|id\b|va|te|st|pl|ra|ha|ba|b6|he|da|pr|de|li|ne|ol|cu|co|ag|re|ve|ch)\w{0,12}+)?"
    r"(?:[\\\"'>\]<*`\r\n,()]|[ \t]*+[:=]| (?:is )?[\\\"'`]*+[^\s\"]{8}"
    r"|\\t|\t| [|(→-]| (?:for|of|to|was|will) )"
)
# These are in most traffic, so what follows must fit too. Each regex begins with its hint, which
# makes the search as quick as that for a plain text.
_COMMON_HINTS = {
    hint: Regex(hint + rest)
    for hint, rest in {
        "key": f"s?{_END_OF_NAME}",
        "token": rf"(?:{_END_OF_NAME}|(?<=[\"']token)s)",
        "pass": rf"(?:phrase|code|e|in|out)?(?:{_END_OF_NAME}| )",
        "auth": f"(?:orization)?{_END_OF_NAME}",
        "code": r"(?:s?\\*+[\"']?: ?(?:\[|\\*+[\"']?[\w+/.~-]{16}))",
        "phrase": _END_OF_NAME,
        "assertion": _END_OF_NAME,
        "sensitive": r"\\*+[\"']: ?true",
        "mcp": ".?session.?id",
    }.items()
}
_WORD_OF_NAME = Regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-zñ]+|[0-9]+")
# Two words with nothing between them, as in oldpass and authkey. A userpass is a pair.
_JOINED_WORDS = Regex(
    f"(?!user)({'|'.join(sorted(_PLAIN_BEFORE_PASS | _PLAIN_BEFORE_KEY))})(pass|pwd?|key)"
)
_LONGEST_NAME = 100


class Secrecy(IntEnum):
    """How strongly a name says that its value is a credential."""

    NONE = 0
    IF_GENERATED = 1  # The name mostly has other uses, so the value must be long and random.
    IF_RANDOM = 2  # The name has other uses, so the value must look like a credential too.
    SECRET = 3
    LISTED = 4  # The `redact` setting lists the name, so a value of any type is removed.


class SecretNames:
    """The names that hold credentials: the built-in ones, and those that the user lists."""

    def __init__(self, listed: Iterable[str], exempt: Iterable[str] = ()) -> None:
        """`listed` is the setting `redact`, and `exempt` the setting `not_secret`."""
        self._listed = frozenset(map(_fold, listed))
        self._exempt = frozenset(map(_fold, exempt))
        hints = [max(name.split("_"), key=len) for name in self._listed]
        if not all(map(str.isascii, hints)):
            hints = [""]  # An escape may hide such a name, so every text is read closely.
        self._hints = ("=", *hints)

    def secrecy(self, name: str, place: ScanPosition) -> Secrecy:
        """Decide how secret `name` is as the name of a header, a query parameter or a field."""
        if self._listed and _is_among(name, self._listed):
            return Secrecy.LISTED
        if len(name) > _LONGEST_NAME:
            return Secrecy.NONE
        if self._exempt and _is_among(name, self._exempt) and not _authenticates(name, place):
            return Secrecy.NONE
        return _built_in_secrecy(name, place)

    def may_be_in(self, text: str) -> bool:
        """Take a cheap look for a secret name in `text`."""
        lower = text.lower()
        if any(map(lower.__contains__, self._hints)):
            return True
        for stem in filter(lower.__contains__, _HINTS_BY_STEM):
            for hint in filter(lower.__contains__, _HINTS_BY_STEM[stem]):
                if hint not in _COMMON_HINTS or _COMMON_HINTS[hint].compiled.search(lower):
                    return True
        return False


def _group_by_stem(hints: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for hint in hints:
        stem = next(filter(hint.__contains__, _STEMS), hint)
        groups.setdefault(stem, []).append(hint)
    return groups


_HINTS_BY_STEM = _group_by_stem([*_RARE_HINTS, *_COMMON_HINTS])


def words_of(name: str) -> list[str]:
    """Split a name into its words, in lower case."""
    return [word.lower() for word in _WORD_OF_NAME.compiled.findall(name)]


def _fold(name: str) -> str:
    return name.lower().replace("-", "_")


def _is_among(name: str, names: frozenset[str]) -> bool:
    """A form writes a nested field as user[pin] or user.pin, and XML as ns:pin."""
    folded = _fold(name)
    leaf = folded.removesuffix("[]").rstrip("]").replace("[", ".").replace(":", ".")
    return folded in names or leaf.rpartition(".")[2] in names


def _authenticates(name: str, place: ScanPosition) -> bool:
    """Whether this is a header by which a client proves who it is."""
    return place == "header" and any(word in _fold(name) for word in _AUTHENTICATING)


@lru_cache(maxsize=4096)
def _built_in_secrecy(name: str, place: ScanPosition) -> Secrecy:
    # AWS's ClientToken is an idempotency key, and Vault's client_token a credential.
    if name in ("ClientToken", "clientToken"):
        return Secrecy.NONE
    words = words_of(name)
    if words and (joined := _JOINED_WORDS.compiled.fullmatch(words[-1])):
        words[-1:] = joined.groups()
    secrecy = _secrecy_of_words(words, place, is_variable=name.isupper())
    while len(words) > 1 and not secrecy and (words[-1] in _QUALIFIERS or words[-1].isdigit()):
        words.pop()
        secrecy = _secrecy_of_words(words, "field", is_variable=name.isupper())
    secrecy = secrecy or _secrecy_of_first_words(words, is_variable=name.isupper())
    if place != "header" and len(words) > 1 and words[0] in _VERBS:
        return min(secrecy, Secrecy.IF_RANDOM)
    return secrecy


def _secrecy_of_first_words(words: list[str], *, is_variable: bool) -> Secrecy:
    """Decide about a name whose last words may only say what the secret is for."""
    for count in range(len(words) - 1, 0, -1):
        if words[count] in _ATTRIBUTES:
            break
        secrecy = _secrecy_of_words(words[:count], "field", is_variable=False)
        if secrecy is Secrecy.SECRET and words[count - 1].startswith("pass"):
            return Secrecy.IF_RANDOM
        if secrecy is Secrecy.SECRET or (is_variable and secrecy):
            return Secrecy.IF_GENERATED
    return Secrecy.NONE


def _secrecy_of_words(words: list[str], place: ScanPosition, *, is_variable: bool) -> Secrecy:
    before, last = ["", "", *words][-2:]
    whole = "".join(words)
    if whole.endswith(_PLAIN_ENDINGS) or last in _PLAIN_LAST_WORDS or whole in _COOKIE_HEADERS:
        return Secrecy.SECRET
    if last == "token" and before in _HARMLESS_BEFORE_TOKEN:
        return Secrecy.NONE
    if last == "key" and before in _HARMLESS_BEFORE_KEY:
        return Secrecy.NONE
    if place == "header" and last in _PLAIN_IN_HEADER:
        return Secrecy.SECRET
    if place == "query" and last in _PLAIN_IN_QUERY:
        return Secrecy.SECRET
    if last in ("token", "secret", "pass", "key"):
        return _secrecy_of_ambiguous(before, last, is_variable=is_variable)
    if last == "auth" and is_variable:
        return Secrecy.IF_GENERATED
    if whole.endswith(_DOUBTFUL_ENDINGS) or whole in ("auth", "authorization", "secretid"):
        return Secrecy.IF_RANDOM
    if place == "query" and last in _DOUBTFUL_IN_QUERY:
        return Secrecy.IF_RANDOM
    if whole in ("code", "tokens", "keys") or (place == "query" and whole in _GENERATED_IN_QUERY):
        return Secrecy.IF_GENERATED
    return Secrecy.NONE


def _secrecy_of_ambiguous(before: str, last: str, *, is_variable: bool) -> Secrecy:
    """Decide by the word before a last word that has several meanings."""
    if last == "key":
        if before in _PLAIN_BEFORE_KEY:
            return Secrecy.SECRET
        if before in _DOUBTFUL_BEFORE_KEY:
            return Secrecy.IF_RANDOM
        return Secrecy.IF_GENERATED
    if last == "pass":
        is_plain = not before or before in _PLAIN_BEFORE_PASS
    else:
        is_plain = before in _PLAIN_BEFORE_TOKEN
    # An environment variable, such as SHOP_TOKEN, is named for the service that it opens.
    if is_plain or (is_variable and before and before not in _COIN_BEFORE_TOKEN):
        return Secrecy.SECRET
    return Secrecy.IF_RANDOM
