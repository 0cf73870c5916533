"""What can go wrong.

    BaseException
    ├── Mismatch                the run and its cassette disagree
    └── Exception
        └── ReplayError         everything else: a bad setting, a damaged file, a missing extra

`Mismatch` stands outside `Exception` because SDKs retry any `Exception` and tool runners hand it
to the model as text, either of which would turn a miss into a green test.
"""

from collections.abc import Iterable

_SHOWS_TRACE = "_replay_shows_trace"


class Mismatch(BaseException):
    """A frozen lane could not answer a request, or a recorded one was never asked for."""

    __module__ = "replay"


class ReplayError(Exception):
    """A setting, a file or the installation is at fault; the message says which."""

    __module__ = "replay"


class ReplayWarning(UserWarning):
    """Something that does not fail the run but is probably a mistake."""

    __module__ = "replay"


def assertion_with_trace(message: str) -> AssertionError:
    """Return a plain `AssertionError`, marked as one whose message includes the trace."""
    error = AssertionError(message)
    setattr(error, _SHOWS_TRACE, True)
    return error


def shows_trace(error: BaseException) -> bool:
    """Whether `error` came from `assertion_with_trace`, so a report need not repeat the trace."""
    return _SHOWS_TRACE in vars(error)


def missing_extra(feature: str, package: str, extra: str) -> ReplayError:
    """Return the error for a feature whose optional package is not installed."""
    return ReplayError(
        f"{feature} needs {package}, which is not installed. "
        f"It comes with the extra replay-cassettes[{extra}], or: pip install {package}"
    )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence to append to a message, or nothing if no known word is near."""
    from difflib import get_close_matches

    near = get_close_matches(word, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
