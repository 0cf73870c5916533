"""The one test of whether a stack frame is the user's own, for messages that point at a line."""

import os
import sysconfig
from functools import cache

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def is_user_file(filename: str) -> bool:
    """Whether a frame's file is outside Python, libraries, this package and launcher scripts."""
    if filename.startswith(_foreign_prefixes()):
        return False
    return not any(folder in filename for folder in _LIBRARY_FOLDERS)


@cache
def _foreign_prefixes() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")]
    folders.append(os.path.dirname(__file__))
    return ("<frozen ", *(os.path.join(folder, "") for folder in folders))
