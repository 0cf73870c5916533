"""What git knows: the cassettes that differ from a revision, and the sides of a conflict."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from replay._cassette import files, formats
from replay._cassette.cassette import Cassette
from replay._cassette.paths import CASSETTES_FOLDER, working_tree
from replay._errors import ReplayError

_FILE_MODES = (b":100644", b":100755")


@dataclass(frozen=True, slots=True)
class _ChangedFile:
    """A file with a cassette's suffix that is new, changed or gone."""

    path: Path
    # Its content at the revision, if it was there.
    old: bytes | None
    is_named: bool


def changed_cassettes(
    base: str | None, paths: Sequence[Path]
) -> list[tuple[str, Cassette | None, Cassette | None]]:
    """Return each changed cassette's name, old version and new version.

    `base` defaults to HEAD. One `ReplayError` names all the files that do not load.
    """
    versions = []
    errors = []
    for file in _changed_files(base, paths):
        name = os.path.relpath(file.path)
        try:
            new = files.read_file(Path(name)) if file.path.exists() else None
            if file.is_named or _is_cassette(file.path, file.old, new):
                old_name = f"{base or 'HEAD'}:{name}"
                versions.append((name, _load(file.old, old_name), _load(new, name)))
        except ReplayError as error:
            errors.append(str(error))
    if errors:
        raise ReplayError("\n".join(errors))
    return versions


def conflict_stages(path: Path, *, is_added: bool = False) -> dict[int, bytes]:
    """Return a file's ancestor (1), our side (2) and theirs (3), if it has the last two.

    `is_added` asks for the stages that git set aside when the file was marked as resolved.
    """
    real = Path(os.path.realpath(path))
    tree = working_tree(real)
    if tree is None:
        return {}
    top, folder = map(Path, tree)
    name = real.relative_to(top).as_posix()
    option = "--resolve-undo" if is_added else "--unmerged"
    try:
        index = (folder / "index").stat()
        blobs = _staged_blobs(top, option, (index.st_ino, index.st_mtime_ns)).get(name, {})
        if not (2 in blobs and 3 in blobs):
            return {}
        return {
            stage: _Repository(top).run("cat-file", "--filters", f"--path={name}", blob)
            for stage, blob in blobs.items()
        }
    except (ReplayError, OSError):  # Replaying needs no git.
        return {}


def head_commit(folder: Path) -> str | None:
    """Return the id of the commit that is checked out, if there is one."""
    try:
        return _Repository(folder).run("rev-parse", "--verify", "HEAD").decode().strip()
    except ReplayError:
        return None


def base_hint(path: Path) -> str:
    """Return a sentence to append to a message if a missing path was meant as a revision."""
    revision = path.as_posix().partition("..")[0]
    try:
        _Repository(Path.cwd()).tree(revision)
    except ReplayError:
        return ""
    return f"\nTo compare with that revision: replay diff --base {shlex.quote(revision)}"


def listed_files(inside: Path, commit: str | None) -> tuple[list[Path], list[Path]]:
    """Return the files that are tracked now or were in `commit`, and the others not ignored."""
    repository = _Repository(_top_of(inside.parent))
    tracked = repository.run("ls-files", "-z", "--cached", "--recurse-submodules")
    if commit:
        tracked += repository.run("ls-tree", "-rz", "--name-only", repository.tree(commit))
    others = repository.run("ls-files", "-z", "--others", "--exclude-standard")

    def in_tree(listing: bytes) -> list[Path]:
        names = dict.fromkeys(listing.split(b"\0")[:-1])
        return [repository.top / os.fsdecode(name) for name in names]

    return in_tree(tracked), in_tree(others)


@lru_cache(maxsize=4)
def _staged_blobs(top: Path, option: str, index_version: object) -> dict[str, dict[int, str]]:
    """Map each file that `ls-files` lists to its id at each stage, once for a whole suite."""
    found: dict[str, dict[int, str]] = {}
    for entry in _Repository(top).run("ls-files", "-z", option).split(b"\0")[:-1]:
        head, _, name = os.fsdecode(entry).partition("\t")
        _, blob, stage = head.split()
        found.setdefault(name, {})[int(stage)] = blob
    return found


def _is_cassette(path: Path, *contents: bytes | None) -> bool:
    """One side is enough: a cassette that has become something else is damaged."""
    types = {formats.detect_file_type(data, path.name) for data in contents if data is not None}
    is_likely = CASSETTES_FOLDER in path.parts or formats.format_of(path).is_binary
    return "cassette" in types or ("unclear" in types and is_likely)


def _load(data: bytes | None, name: str) -> Cassette | None:
    if data is None:
        return None
    return files.loads(data, name)


def _changed_files(base: str | None, paths: Sequence[Path]) -> Iterator[_ChangedFile]:
    """Yield the changed files under the paths, untracked ones too."""
    # A path may lie in a submodule, of whose files the repository around it says nothing.
    grouped: dict[Path, list[Path]] = {}
    if not paths:
        grouped[_top_of(Path.cwd())] = []
    tops = cache(_top_of)
    for path in paths:
        real = Path(os.path.realpath(path))
        folder = next(folder for folder in (real, *real.parents) if folder.is_dir())
        grouped.setdefault(tops(folder), []).append(path)
    for top, inside in grouped.items():
        yield from _changed_files_in(_Repository(top), base, inside)


def _changed_files_in(
    repository: "_Repository", base: str | None, paths: Sequence[Path]
) -> Iterator[_ChangedFile]:
    tree = repository.tree(base)
    specs = [repository.spec(path, tree) for path in paths]
    blobs = repository.changed(tree, specs)
    names = sorted(name for name in blobs if formats.find_format(name))
    contents = repository.contents(list(filter(None, map(blobs.get, names))))
    for name in names:
        old = contents.get(blobs[name] or b"")
        if old and formats.is_lfs_pointer(old):
            old = repository.run("cat-file", "--filters", f"{tree}:{name}")
        yield _ChangedFile(repository.top / name, old, name in specs)


def _top_of(folder: Path) -> Path:
    try:
        top = _Repository(folder).run("rev-parse", "--show-toplevel")
    except ReplayError as error:
        raise ReplayError(f"{error}\nTo compare two files: replay diff OLD NEW") from None
    return Path(os.path.realpath(os.fsdecode(top.removesuffix(b"\n"))))


class _Repository:
    """The git commands that a comparison needs, run in one repository."""

    def __init__(self, top: Path) -> None:
        self.top = top

    def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run git and return its output, or raise `ReplayError`."""
        import subprocess  # Every run imports this module, and few need git.

        command = ["git", "--literal-pathspecs", "--no-optional-locks", *arguments]
        try:
            done = subprocess.run(command, cwd=self.top, input=stdin, capture_output=True)
        except OSError as error:
            raise ReplayError(f"git cannot be run: {error.strerror}.") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise ReplayError(f"git {arguments[0]} failed in {self.top}: {reason}")
        return done.stdout

    def tree(self, base: str | None) -> str:
        """Return the id of the revision's tree."""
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
        """Return the path as git names it. A path with nothing to compare is an error."""
        real = Path(os.path.realpath(path))
        spec = real.relative_to(self.top).as_posix()
        if real.is_file():
            files.check_suffix(path)
            return spec
        listed = self.run("ls-tree", "-rz", "--name-only", tree, "--", spec)
        if not real.exists() and not listed:
            raise ReplayError(f"{path} is neither in the working tree nor in the base revision.")
        listed += self.run(
            "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", spec
        )
        if not any(formats.find_format(os.fsdecode(name)) for name in listed.split(b"\0")):
            raise ReplayError(f"{path} holds no cassette, or only ones that git ignores.")
        return spec

    def changed(self, tree: str, specs: Sequence[str]) -> dict[str, bytes | None]:
        """Map each changed file to the id of its old content, if it had any."""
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
        """Map each id to its content."""
        batch = self.run("cat-file", "--batch", stdin=b"".join(blob + b"\n" for blob in blobs))
        found = {}
        at = 0
        for blob in blobs:
            start = batch.index(b"\n", at) + 1
            size = batch[at:start].split()[-1]
            if not size.isdigit():
                raise ReplayError(f"git lacks the object {blob.decode()}. Fetch the base revision.")
            end = start + int(size)
            found[blob] = batch[start:end]
            at = end + 1
        return found
