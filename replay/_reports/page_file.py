"""The file that a page is written to, which may replace only another of our pages."""

from pathlib import Path

from replay._cassette import files, formats, paths
from replay._errors import ReplayError

# How `templates/page.html` starts, and how its title ends.
_START = b"<!doctype html>"
_END_OF_TITLE = " · replay</title>".encode()
_LONGEST_HEAD = 16384


def check_replaceable(path: Path, flag: str) -> None:
    """Raise `ReplayError` if writing a page at `path` would destroy a file of another kind."""
    name = paths.display_path(path)
    if formats.find_format(path):  # `replay diff --html old.json new.json` must cost no cassette.
        raise ReplayError(
            f"{flag}: {name} ends as a cassette does. Name the page, as in {flag}=report.html."
        )
    if not path.is_file():
        return
    try:
        with path.open("rb") as file:
            head = file.read(_LONGEST_HEAD)
    except OSError as error:
        raise ReplayError(f"{flag}: {name} cannot be read: {error.strerror}.") from None
    if head and not (head.startswith(_START) and _END_OF_TITLE in head):
        raise ReplayError(
            f"{flag}: {name} exists and is not a page that replay wrote, so it was left alone. "
            f"Name the page, as in {flag}=report.html."
        )


def write_page(path: Path, page: str, flag: str) -> None:
    """Write the page that `flag` asked for."""
    check_replaceable(path, flag)
    files.write_atomically(path, page.encode())
