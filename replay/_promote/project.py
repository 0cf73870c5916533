"""What promotion learns from the user's project: where tests go, and how the agent is called.

Both are read from files. Nothing is imported, because importing the agent could reach a real
service, and pytest need not be installed.
"""

import ast
import configparser
import keyword
import os
import shlex
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from replay._cassette.paths import CASSETTES_FOLDER
from replay._errors import ReplayError, did_you_mean

# The most imports and assignments that are followed to find a function.
_MOST_HOPS = 12
_USUAL_WIDTH = 88
# These count as pytest's configuration even when they are empty.
_PYTEST_OWN_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
# In pytest's order, each with its section.
_PYTEST_FILES = {
    **dict.fromkeys(_PYTEST_OWN_FILES, "pytest"),
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True, slots=True)
class Project:
    """The layout of the user's project, as pytest will see it."""

    root: Path
    tests: Path
    # What pytest will take for its rootdir, under which the plugin looks for cassettes.
    rootdir: Path
    pythonpath: tuple[Path, ...]
    line_length: int

    def test_file(self, name: str) -> Path:
        """Return the path of the file for the test `name`."""
        return self.tests / f"{name}.py"

    def cassette(self, name: str, suffix: str) -> Path:
        """Return the path at which the plugin will look for that test's cassette."""
        folder = self.rootdir / CASSETTES_FOLDER / self.tests.relative_to(self.rootdir) / name
        return folder / f"{name}{suffix}"

    def holds(self, module: str, *folders: str) -> bool:
        """Whether a module's package is at the top of the project, or of one of these folders."""
        tops = (self.root / folder / module.partition(".")[0] for folder in (".", *folders))
        return any(top.is_dir() or top.with_suffix(".py").is_file() for top in tops)

    def pytest_finds_root(self) -> bool:
        """Whether plain `pytest` has the project's folder on `sys.path`."""
        signs = (self.root / "conftest.py", self.tests / "__init__.py")
        return self.root in self.pythonpath or any(sign.exists() for sign in signs)


def find_project(start: Path, fallback: Path) -> Project:
    """Find the project that holds `start`. Its root is `fallback` if pytest is not configured."""
    root, options = _pytest_options(start) or (fallback, {})
    folders = [Path(os.path.normpath(root / path)) for path in _listed(options.get("testpaths"))]
    folders = [folder for folder in folders if folder.is_dir() and folder.is_relative_to(root)]
    usual = [root / name for name in ("tests", "test") if (root / name).is_dir()]
    candidates = [folder for folder in usual if folder in folders] or folders or usual
    tests = next(iter(candidates), root / "tests")
    rootdir, options = _pytest_options(tests) or (root, options)
    paths = (Path(os.path.normpath(rootdir / path)) for path in _listed(options.get("pythonpath")))
    return Project(root, tests, rootdir, tuple(paths), _line_length(root))


@dataclass(frozen=True, slots=True)
class Parameter:
    """A parameter of the agent's function. `*args` is named `*`, and `**kwargs` is named `**`."""

    name: str
    is_required: bool
    is_positional: bool = True
    is_keyword: bool = True


@dataclass(frozen=True, slots=True)
class Agent:
    """The function that a promoted test calls, as far as its source tells."""

    module: str
    function: str  # May be dotted, as `bot.reply` is.
    file: Path | None = None
    # `None` if its definition was not found, and so nothing below is known either.
    parameters: tuple[Parameter, ...] | None = None
    is_async: bool = False
    is_generator: bool = False
    # `function` is `Class.method`, and the method needs an instance.
    needs_instance: bool = False


def agent_folders(root: Path, tests: Path) -> list[Path]:
    """Return the folders of a project that may hold an agent that is not installed."""
    return [root, root / "src", tests]


def describe_agent(target: str, folders: Sequence[Path]) -> Agent:
    """Read the signature of `module:function`, looking in `folders` and then on `sys.path`."""
    module, _, function = target.partition(":")
    if any(map(keyword.iskeyword, [*module.split("."), *function.split(".")])):
        raise ReplayError(f"The agent {target} cannot be imported: it holds a keyword of Python's.")
    reader = _SourceReader([*folders, *map(Path, sys.path)])
    agent = Agent(module, function, reader.file_of(module))
    if (tree := reader.tree_of(module)) is None:
        return agent
    first, *rest = function.split(".")
    names = _bound_in(tree)
    is_open = names & {"*", "__getattr__"} or reader.file_of(f"{module}.{first}")
    if first not in names and not is_open:
        raise ReplayError(f"{agent.file} defines no {first}.{did_you_mean(first, names)}")
    if (found := reader.follow(module, tree.body, [first, *rest])) is None:
        return agent
    node, owner = found
    decorators = {ast.unparse(decorator) for decorator in node.decorator_list}
    parameters = tuple(_parameters(node.args))
    if owner and "staticmethod" not in decorators:
        parameters = parameters[1:]  # Without `self` or `cls`.
    return replace(
        agent,
        parameters=parameters,
        is_async=isinstance(node, ast.AsyncFunctionDef),
        is_generator=_yields(node),
        needs_instance=owner == "class" and not decorators & {"staticmethod", "classmethod"},
    )


class _SourceReader:
    """A finder of modules and definitions that parses source and runs none of it."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._hops = 0

    def file_of(self, module: str) -> Path | None:
        folders = self._folders
        file = None
        for depth, name in enumerate(module.split(".")):
            inside = [folder / name for folder in folders]
            options = (
                file for path in inside for file in (path / "__init__.py", path.with_suffix(".py"))
            )
            file = next(filter(os.path.isfile, options), None)
            if file is None and depth == 0:
                with suppress(ImportError, ValueError):
                    spec = find_spec(name)  # An editable install may have a finder of its own.
                    if spec and spec.has_location and spec.origin:
                        file = Path(spec.origin)
            folders = inside
            if file and file.stem == "__init__":
                folders = [file.parent]
        return file

    def tree_of(self, module: str) -> ast.Module | None:
        file = self.file_of(module)
        if file is None:
            return None
        try:
            return ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            return None

    def follow(
        self, module: str, body: list[ast.stmt], names: list[str], owner: str = ""
    ) -> tuple[_Function, str] | None:
        """Find the function at a dotted name, and whether a "class" or an "instance" holds it."""
        self._hops += 1
        if self._hops > _MOST_HOPS or not names:
            return None
        name, *rest = names
        for node in reversed(list(_statements(body))):
            if isinstance(node, _Function) and node.name == name:
                return None if rest else (node, owner)
            if isinstance(node, ast.ClassDef) and node.name == name:
                if not rest and owner == "instance":
                    rest = ["__call__"]
                return self.follow(module, node.body, rest, owner or "class")
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return self._imported(module, node, [alias.name, *rest], owner)
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if name in map(ast.unparse, targets):
                    return self._assigned(module, body, node.value, rest, owner)
        return None

    def _imported(
        self, module: str, node: ast.ImportFrom, names: list[str], owner: str
    ) -> tuple[_Function, str] | None:
        file = self.file_of(module)
        package = module if file and file.stem == "__init__" else module.rpartition(".")[0]
        try:
            source = resolve_name("." * node.level + (node.module or ""), package)
        except ImportError:
            return None
        tree = self.tree_of(source)
        if tree is None:
            return None
        return self.follow(source, tree.body, names, owner)

    def _assigned(
        self, module: str, body: list[ast.stmt], value: ast.expr, rest: list[str], owner: str
    ) -> tuple[_Function, str] | None:
        if isinstance(value, ast.Attribute):
            return self._assigned(module, body, value.value, [value.attr, *rest], owner)
        if isinstance(value, ast.Name):
            return self.follow(module, body, [value.id, *rest], owner)
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
            return self.follow(module, body, [value.func.id, *(rest or ["__call__"])], "instance")
        return None


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        if isinstance(node, ast.If | ast.Try | ast.With):
            yield from _statements(node.body)


def _bound_in(tree: ast.Module) -> set[str]:
    """Return every name bound anywhere in a module. A name that is not among them is an error."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, _Function | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _parameters(arguments: ast.arguments) -> Iterator[Parameter]:
    positional = [*arguments.posonlyargs, *arguments.args]
    for index, argument in enumerate(positional):
        is_required = index < len(positional) - len(arguments.defaults)
        yield Parameter(argument.arg, is_required, is_keyword=index >= len(arguments.posonlyargs))
    if arguments.vararg:
        yield Parameter("*", False, is_keyword=False)
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        yield Parameter(argument.arg, default is None, is_positional=False)
    if arguments.kwarg:
        yield Parameter("**", False, is_positional=False)


def _yields(node: ast.AST) -> bool:
    return any(
        isinstance(child, ast.Yield | ast.YieldFrom) or _yields(child)
        for child in ast.iter_child_nodes(node)
        if not isinstance(child, _Function | ast.Lambda | ast.ClassDef)
    )


def _pytest_options(start: Path) -> tuple[Path, Mapping[str, Any]] | None:
    """Return the nearest folder with a pytest configuration, and the options in it."""
    for folder in (start, *start.parents):
        for name, section in _PYTEST_FILES.items():
            if os.path.isfile(folder / name):
                options = _section(folder / name, section)
                if options is not None or name in _PYTEST_OWN_FILES:
                    return folder, (options or {}).get("ini_options", options or {})
    return None


def _section(file: Path, name: str) -> Mapping[str, Any] | None:
    """Read a section of a TOML or INI file. A broken file is for its own tool to report."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix != ".toml":
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            parser.read_string(text)
            return dict(parser[name])
        table: Any = tomllib.loads(text)
        for key in filter(None, name.split(".")):
            table = table[key]
    except (OSError, ValueError, KeyError, TypeError, configparser.Error):
        return None
    return table if isinstance(table, dict) else None


def _listed(value: Any) -> list[str]:
    try:
        if isinstance(value, str):
            return shlex.split(value)
        return [str(item) for item in value]
    except (ValueError, TypeError):
        return []


def _line_length(root: Path) -> int:
    places = [(".ruff.toml", ""), ("ruff.toml", "")]
    places += [("pyproject.toml", "tool.ruff"), ("pyproject.toml", "tool.black")]
    for file, section in places:
        length = (_section(root / file, section) or {}).get("line-length")
        if isinstance(length, int):
            return max(length, 60)
    return _USUAL_WIDTH
