"""What differs between the working tree and a revision."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from replay._cassette.files import SUFFIXES, check_suffix
from replay._errors import ReplayError

_FILE_MODES = (b":100644", b":100755")


@dataclass(frozen=True, slots=True)
class Touched:
    path: Path
    # Its content at the revision, if it was there.
    old: bytes | None
    is_named: bool


def touched(base: str | None, paths: Sequence[Path]) -> Iterator[Touched]:
    """The files with a cassette's suffix that are new, changed or gone, untracked ones too."""
    # A path may lie in a submodule, of whose files the repository around it says nothing.
    grouped: dict[Path, list[Path]] = {} if paths else {_top_of(Path.cwd()): []}
    tops = cache(_top_of)
    for path in paths:
        real = Path(os.path.realpath(path))
        folder = next(folder for folder in (real, *real.parents) if folder.is_dir())
        grouped.setdefault(tops(folder), []).append(path)
    for top, inside in grouped.items():
        yield from _touched_in(_Repository(top), base, inside)


def _touched_in(
    repository: "_Repository", base: str | None, paths: Sequence[Path]
) -> Iterator[Touched]:
    tree = repository.tree(base)
    specs = [repository.spec(path, tree) for path in paths]
    blobs = repository.changed(tree, specs)
    names = sorted(name for name in blobs if name.lower().endswith(SUFFIXES))
    contents = repository.contents([blob for name in names if (blob := blobs[name])])
    for name in names:
        old = contents.get(blobs[name] or b"")
        if old and old.startswith(b"version https://git-lfs"):
            old = repository.run("cat-file", "--filters", f"{tree}:{name}")
        yield Touched(repository.top / name, old, name in specs)


def _top_of(folder: Path) -> Path:
    try:
        top = _Repository(folder).run("rev-parse", "--show-toplevel")
    except ReplayError as error:
        raise ReplayError(f"{error}\nTo compare two files: replay diff OLD NEW") from None
    return Path(os.path.realpath(os.fsdecode(top.removesuffix(b"\n"))))


class _Repository:
    def __init__(self, top: Path) -> None:
        self.top = top

    def run(self, *arguments: str, given: bytes = b"") -> bytes:
        command = ["git", "--literal-pathspecs", "--no-optional-locks", *arguments]
        try:
            done = subprocess.run(command, cwd=self.top, input=given, capture_output=True)
        except OSError as error:
            raise ReplayError(f"git cannot be run: {error.strerror}.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise ReplayError(f"git {arguments[0]} failed in {self.top}: {said}")
        return done.stdout

    def tree(self, base: str | None) -> str:
        try:
            revision = "HEAD" if base is None else base
            found = self.run("rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}")
        except ReplayError:
            if base is not None:
                raise ReplayError(
                    f"git knows no revision {base!r}. If this is a shallow clone, fetch it first."
                ) from None
            # A branch with no commit yet is empty, but a broken one must not pass for that.
            if self.run("for-each-ref", self.run("symbolic-ref", "HEAD").decode().strip()):
                raise
            found = self.run("hash-object", "-t", "tree", "--stdin")
        return found.decode().strip()

    def spec(self, path: Path, tree: str) -> str:
        """A path with nothing to compare must not pass for one that has not changed."""
        real = Path(os.path.realpath(path))
        spec = real.relative_to(self.top).as_posix()
        if real.is_file():
            check_suffix(path)
            return spec
        listed = self.run("ls-tree", "-rz", "--name-only", tree, "--", spec)
        if not real.exists() and not listed:
            raise ReplayError(f"{path} is neither in the working tree nor in the base revision.")
        listed += self.run(
            "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", spec
        )
        if not any(os.fsdecode(name).lower().endswith(SUFFIXES) for name in listed.split(b"\0")):
            raise ReplayError(f"{path} holds no cassette, or only ones that git ignores.")
        return spec

    def changed(self, tree: str, specs: Sequence[str]) -> dict[str, bytes | None]:
        """The id of each one's old content."""
        others = self.run("ls-files", "-z", "--others", "--exclude-standard", "--", *specs)
        if named := [spec for spec in specs if (self.top / spec).is_file()]:
            others += self.run("ls-files", "-z", "--others", "--", *named)  # Even if ignored.
        found: dict[str, bytes | None] = dict.fromkeys(map(os.fsdecode, others.split(b"\0")))
        options = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules")
        fields = self.run("diff", *options, tree, "--", *specs).split(b"\0")
        for head, name in zip(fields[::2], fields[1::2], strict=False):
            mode, _, blob, *_ = head.split()
            found[os.fsdecode(name)] = blob if mode in _FILE_MODES else None
        return found

    def contents(self, blobs: Sequence[bytes]) -> dict[bytes, bytes]:
        batch = self.run("cat-file", "--batch", given=b"".join(blob + b"\n" for blob in blobs))
        found, at = {}, 0
        for blob in blobs:
            start = batch.index(b"\n", at) + 1
            size = batch[at:start].split()[-1]
            if not size.isdigit():
                raise ReplayError(f"git lacks the object {blob.decode()}. Fetch the base revision.")
            found[blob], at = batch[start : start + int(size)], start + int(size) + 1
        return found
