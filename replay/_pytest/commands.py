"""The commands that messages suggest, worded for the folder that pytest was started in.

A test's id is relative to the rootdir, and a test may change the working folder, so neither will
do. pytest also picks its rootdir by its arguments, and the cassettes are under that. So a command
that names other tests than the user's did may have to name the rootdir as well.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Generator, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from replay._cassette import paths
from replay._settings import LiveWorld, Mode

if TYPE_CHECKING:
    from _pytest.nodes import Node

# The files by which pytest may take a folder for its rootdir.
_ROOT_MARKS = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)
# The user's flags without which a test may not be found, imported or selected.
_REPEATED_FLAGS = ("--confcutdir", "--import-mode", "--override-ini", "-o", "-m", "-p")


def record_command(
    config: pytest.Config, node: "Node | None", mode: Mode, live_world: LiveWorld, child: str = ""
) -> str:
    """Return the command that runs the tests of `node`, or else the suite, with these settings.

    `child` names a test under `node` that has yet to be written.
    """
    here = config.invocation_params.dir
    if node is None or isinstance(node, pytest.Session):
        places = _suite_paths(config)
        arguments = [_relative(place, here) for place in places]
        if here == config.rootpath and places == _test_paths(config):
            arguments = []
    else:
        places = [node.path]
        names = filter(None, [test_name(node), child])
        arguments = ["::".join([_relative(node.path, here), *names])]
    words = ["pytest", *arguments, f"--replay-record={mode}"]
    if live_world != "none":
        words.append(f"--replay-live-world={live_world}")
    if _needs_working_folder(config, places):
        words = ["python", "-m", *words]
    return shlex.join([*words, *_root_flags(config, places), *_repeated_flags(config)])


def path_argument(path: str | Path) -> str:
    """Return a path as a word of a command, once pytest is back in the folder that it began in."""
    return shlex.quote(_relative(Path(path), Path.cwd()))


def test_name(node: "Node") -> str:
    """Return what follows the file in the id of a test or a class, as the command line takes it."""
    named = (each for each in node.listchain() if isinstance(each, pytest.Class | pytest.Item))
    return "::".join(each.name for each in named)


def is_named_on_command_line(item: pytest.Item) -> bool:
    """Whether the command line names this very test, and not only its file or its class."""
    name = test_name(item)
    names = (name, name.partition("[")[0])
    return any(path == item.path and test in names for path, test in _selection(item.config))


def accept_brackets(config: pytest.Config) -> None:
    """Let the command line name a path that holds "[", as a suggested command may have to."""
    here = config.invocation_params.dir
    selection = _selection(config)
    has_bracket = any("[" in argument.partition("::")[0] for argument in config.args)
    if has_bracket and all(os.path.exists(path) for path, _ in selection):
        config.pluginmanager.register(_BracketedPaths(selection, here))


class _BracketedPaths:
    """Hooks that reach the named tests from a folder above, since pytest refuses their paths."""

    def __init__(self, selection: Sequence[tuple[Path, str]], here: Path) -> None:
        self._selection = selection
        self._here = here

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        given = config.args
        config.args = list(dict.fromkeys(self._reachable(path) for path, _ in self._selection))
        try:
            return (yield)
        finally:
            config.args = given

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        for path, _ in self._selection:
            if path.is_relative_to(collection_path) or collection_path.is_relative_to(path):
                return None
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = filter(self._is_selected, items)

    def _reachable(self, path: Path) -> str:
        names = (_relative(each, self._here) for each in (path, *path.parents))
        return next(name for name in names if "[" not in name)

    def _is_selected(self, item: pytest.Item) -> bool:
        name = test_name(item)
        return any(
            item.path.is_relative_to(path)
            and (test in ("", name) or name.startswith((f"{test}[", f"{test}::")))
            for path, test in self._selection
        )


def _selection(config: pytest.Config) -> list[tuple[Path, str]]:
    """Return the path of each of pytest's arguments, and the test that it names there or ""."""
    parts = (argument.partition("::") for argument in config.args)
    return [(paths.absolute(file, config.invocation_params.dir), test) for file, _, test in parts]


def _test_paths(config: pytest.Config) -> list[Path]:
    root = config.rootpath
    named = (root / name for name in config.getini("testpaths"))
    return list(filter(os.path.exists, named)) or [root]


def _suite_paths(config: pytest.Config) -> list[Path]:
    """Return the project's folders of tests, or the session's own paths if they lie elsewhere."""
    suite = _test_paths(config)
    given = [path for path, _ in _selection(config)]
    if config.args_source == config.ArgsSource.TESTPATHS:
        return suite
    if all(any(map(path.is_relative_to, suite)) for path in given):
        return suite
    return list(dict.fromkeys(given))


def _relative(path: Path, here: Path) -> str:
    try:
        text = Path(os.path.relpath(path, here)).as_posix()
    except ValueError:  # It is on another drive.
        return path.as_posix()
    if text.startswith(("-", "@", "~")):  # A flag, a file of arguments, or a home folder.
        return f"./{text}"
    return text


def _root_flags(config: pytest.Config, places: Sequence[Path]) -> Iterator[str]:
    """Yield the flags that give a command for `places` this session's rootdir and ini file."""
    here = config.invocation_params.dir
    ini = config.inipath
    usual_root = ini.parent if ini else here
    is_found = all(_leads_to(place, usual_root) for place in places)
    if ini and (config.option.inifilename or not is_found):
        yield from ("-c", _relative(ini, here))
    if config.rootpath != usual_root or (not ini and (config.option.rootdir or not is_found)):
        yield f"--rootdir={_relative(config.rootpath, here)}"


def _leads_to(path: Path, root: Path) -> bool:
    """Whether pytest's search upwards from `path` surely gets as far as `root`."""
    for folder in (path, *path.parents):
        if folder == root:
            return True
        if any(os.path.isfile(folder / name) for name in _ROOT_MARKS):
            break
    return False


def _repeated_flags(config: pytest.Config) -> Iterator[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in _REPEATED_FLAGS:
        parser.add_argument(flag, dest=flag, action="append", nargs="?", default=[])
    given, _ = parser.parse_known_args(list(map(str, config.invocation_params.args)))
    for flag, values in vars(given).items():
        for value in values:
            # A plugin that is installed loads by itself, and one that is left out does no harm.
            is_needless = flag == "-p" and not _is_loaded_only_by_flag(config, value)
            if value is not None and not is_needless:
                yield from (flag, value)


def _is_loaded_only_by_flag(config: pytest.Config, name: str) -> bool:
    manager = config.pluginmanager
    plugin = manager.get_plugin(name)
    return plugin is not None and all(
        plugin is not each for each, _ in manager.list_plugin_distinfo()
    )


def _needs_working_folder(config: pytest.Config, places: Sequence[Path]) -> bool:
    """Whether the tests import something that only `python -m pytest` puts on `sys.path`."""
    here = config.invocation_params.dir
    program = getattr(config, "workerinput", {}).get("mainargv", sys.argv)[:1]
    if not program or not program[0].endswith("__main__.py") or sys.path.count(str(here)) != 1:
        return False
    is_added_by_pytest = (here / "conftest.py").exists() or {*map(_import_root, places)} == {here}
    if is_added_by_pytest and config.option.importmode != "importlib":
        return False
    tops = [module for name, module in list(sys.modules.items()) if "." not in name]
    specs = (getattr(module, "__spec__", None) for module in tops)
    return any(spec and _is_directly_in(spec, here) for spec in specs)


def _import_root(path: Path) -> Path:
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _is_directly_in(spec: ModuleSpec, folder: Path) -> bool:
    """Whether a module's file, or a package's own folder, is in `folder`."""
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return any(os.path.dirname(location) == str(folder) for location in locations)
