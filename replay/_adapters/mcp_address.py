"""The address under which an MCP server over stdio is stored, such as `stdio://shop.py`.

A command line holds a machine's paths and may hold secrets, so none of it is stored but the
server's name. The arguments that are plain words, such as `--region eu`, count through a short
digest. The others, which are paths, ports, URLs and keys, differ between machines and do not count.
"""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import pairwise
from urllib.parse import quote

from replay._matching.mcp import STDIO

# Programs that only start the server which their arguments name.
_LAUNCHER = re.compile(
    r"(python|pypy)[\d.]*[tw]?|py|uvx?|pipx|poetry|pdm|node|p?npx|p?npm|yarn|bunx?|deno|tsx"
    r"|docker|podman|java|ruby|dotnet|go|env|cmd|(ba|z)?sh"
)
_SUBCOMMANDS = ("run", "exec", "dlx", "tool", "x", "/c")
# The launchers' options that take no value, or whose value is the server.
_SWITCHES = re.compile(r"-[BEIOSimqstuy]+|-jar|--(yes|rm|init|quiet|interactive|frozen|no-[\w-]+)")
_SCRIPT = re.compile(r"[^\s=]*\.(py|[cm]?[jt]s|jar|rb|sh|dll)")
_PACKAGE = re.compile(r"[a-z][a-z._-]*(\d{1,2}[a-z._-]*)?")
_VERSION = re.compile(r"[@:=<>~\[].*")
_PLAIN_WORD = re.compile(r"-{0,2}[A-Za-z][a-z_-]{0,23}\d{0,2}|\d{1,3}")
_SECRET_OPTION = re.compile(r"-.*(key|token|secret|pass|pw|auth|cred|header).*", re.IGNORECASE)


def address_of(command: str, arguments: Sequence[str]) -> str:
    """Return the URL of the server that this command line starts."""
    name = program_name(command)
    if _LAUNCHER.fullmatch(name):
        name, arguments = _launched(name, arguments)
    url = STDIO + quote(name, safe="")
    if words := " ".join(_plain_words(arguments)):
        return f"{url}?arguments={sha256(words.encode()).hexdigest()[:4]}"
    return url


def numbered(address: str, number: int) -> str:
    """Return the URL of the first, second or later server of a run that has this address."""
    if number == 1:
        return address
    server, mark, query = address.partition("?")
    return f"{server}/{number}{mark}{query}"


def program_name(path: str) -> str:
    """Return a file's name without its folder, and without the suffix of a program on Windows."""
    return re.sub(r"(?s)^.*[/\\]|\.(exe|cmd|bat)$", "", path)


def _launched(launcher: str, arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Return the script, module, package or image that a launcher starts, and its arguments."""
    for at, (before, argument) in enumerate(pairwise(["", *arguments])):
        name = program_name(argument)
        if _SCRIPT.fullmatch(name) and before != "-c":
            return name, arguments[at + 1 :]
        is_value = before.startswith("-") and "=" not in before and not _SWITCHES.fullmatch(before)
        is_setting = re.match(r"\w+=(?!=)", argument)
        if is_value or is_setting or argument.startswith("-"):
            continue
        if argument in _SUBCOMMANDS or _LAUNCHER.fullmatch(name):
            continue
        name = _VERSION.sub("", name)
        if _PACKAGE.fullmatch(name):
            return name, arguments[at + 1 :]
        break
    if launcher.startswith("py"):  # Its name holds its version.
        return "python", ()
    return launcher, ()


def _plain_words(arguments: Sequence[str]) -> Iterator[str]:
    pieces = [piece for argument in arguments for piece in _split_option(argument)]
    for before, piece in pairwise(["", *pieces]):
        is_secret = _SECRET_OPTION.fullmatch(before) and not piece.startswith("--")
        if _PLAIN_WORD.fullmatch(piece) and not is_secret:
            yield piece


def _split_option(argument: str) -> list[str]:
    if argument.startswith("--"):
        return argument.split("=", 1)
    return [argument]
