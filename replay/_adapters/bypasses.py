"""The command lines that lead a program past the proxy, which it would otherwise follow.

Such a child's traffic is live and unseen, so the run names it.
"""

from collections.abc import Iterable

from replay._regex import Regex

_ISOLATING_FLAG = Regex(r"-[bBdiOPqsuv]*[IES]")
# Python's own options end at a module, a line of code or a script.
_ENDS_PYTHONS_OPTIONS = Regex(r"-[bBdiOPqsuv]*[cm]|.*\.py$")
_CURL_OPTION = Regex(
    r"--(noproxy|proxy|preproxy|socks\w+(-hostname)?|(abstract-)?unix-socket|config)$"
    r"|-[fgiIkLNsSv]*[xK]"
)
_GIT_ARGUMENT = Regex(r"https?\.(\S+\.)?proxy=|(ssh|git)://|[\w.-]+@[\w.-]+:")
_STARTS_MORE = Regex(r"[;|`\n]|\$\(|&&|& ")
_SETS_OUR_VARIABLE = Regex(r"(?:^|\s)(?:(?i:\w+_proxy)|PYTHONPATH|NODE_OPTIONS)=")


def in_arguments(program: str, arguments: Iterable[str]) -> str | None:
    """Return why `program` could bypass the proxy with these arguments, if it could."""
    if program.startswith("python") and _is_isolated(arguments):
        return "under -I, -E or -S it could bypass the proxy"
    if program.startswith("curl") and any(map(_CURL_OPTION.compiled.match, arguments)):
        return "its options could bypass the proxy"
    if program.startswith("git") and any(map(_GIT_ARGUMENT.compiled.match, arguments)):
        return "its arguments name a proxy, or a remote that is not HTTP"
    return None


def in_shell_line(line: str) -> str | None:
    """Return why a shell's line could bypass the proxy, whatever its first program does."""
    if _STARTS_MORE.compiled.search(line):
        return "the programs in its line could bypass the proxy"
    if _SETS_OUR_VARIABLE.compiled.search(line):
        return "its line sets a variable that could bypass the proxy"
    return None


def _is_isolated(arguments: Iterable[str]) -> bool:
    """Whether Python's arguments make it ignore `PYTHONPATH` or `sitecustomize`."""
    for word in arguments:
        if _ISOLATING_FLAG.compiled.match(word):
            return True
        if _ENDS_PYTHONS_OPTIONS.compiled.match(word):
            break
    return False
