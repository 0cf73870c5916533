"""Where the user's project wants a new test and its cassette. pytest is not asked, or imported."""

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

from replay._errors import ReplayError, did_you_mean

# How the agent is called, read from its source. Importing it could reach a real service.


_MOST_HOPS = 12

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    is_required: bool
    is_positional: bool = True
    is_keyword: bool = True


@dataclass(frozen=True, slots=True)
class Agent:
    module: str
    function: str  # May be dotted, as `bot.reply` is.
    file: Path | None = None
    # `None` if its definition was not found, and so nothing below is known either.
    parameters: tuple[Parameter, ...] | None = None
    is_async: bool = False
    is_generator: bool = False
    # `function` is `Class.method`, and the method needs an instance.
    needs_instance: bool = False


def describe_agent(target: str, folders: Sequence[Path]) -> Agent:
    """`target` is `module:function`, and `folders` are searched before `sys.path`."""
    module, _, function = target.partition(":")
    if any(map(keyword.iskeyword, [*module.split("."), *function.split(".")])):
        raise ReplayError(f"The agent {target} cannot be imported: it holds a keyword of Python's.")
    reader = _Reader([*folders, *map(Path, sys.path)])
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
    return replace(
        agent,
        parameters=parameters[1:] if owner and "staticmethod" not in decorators else parameters,
        is_async=isinstance(node, ast.AsyncFunctionDef),
        is_generator=_yields(node),
        needs_instance=owner == "class" and not decorators & {"staticmethod", "classmethod"},
    )


class _Reader:
    def __init__(self, folders: list[Path]) -> None:
        self._folders, self._hops = folders, 0

    def file_of(self, module: str) -> Path | None:
        folders, file = self._folders, None
        for depth, name in enumerate(module.split(".")):
            inside = [folder / name for folder in folders]
            options = (
                f for each in inside for f in (each / "__init__.py", each.with_suffix(".py"))
            )
            file = next(filter(os.path.isfile, options), None)
            if file is None and depth == 0:
                with suppress(ImportError, ValueError):
                    spec = find_spec(name)  # An editable install may have a finder of its own.
                    file = Path(spec.origin) if spec and spec.has_location and spec.origin else None
            folders = [file.parent] if file and file.stem == "__init__" else inside
        return file

    def tree_of(self, module: str) -> ast.Module | None:
        file = self.file_of(module)
        try:
            return ast.parse(file.read_bytes()) if file else None
        except (OSError, SyntaxError, ValueError):
            return None

    def follow(
        self, module: str, body: list[ast.stmt], names: list[str], owner: str = ""
    ) -> tuple[_Function, str] | None:
        """The function at a dotted name, and whether a "class" or an "instance" holds it."""
        self._hops += 1
        if self._hops > _MOST_HOPS or not names:
            return None
        name, *rest = names
        for node in reversed(list(_statements(body))):
            if isinstance(node, _Function) and node.name == name:
                return None if rest else (node, owner)
            if isinstance(node, ast.ClassDef) and node.name == name:
                inner = rest or (["__call__"] if owner == "instance" else [])
                return self.follow(module, node.body, inner, owner or "class")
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
        return self.follow(source, tree.body, names, owner) if tree else None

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
    """Too many rather than too few, since a name that is missing here is an error."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, _Function | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _parameters(given: ast.arguments) -> Iterator[Parameter]:
    positional = [*given.posonlyargs, *given.args]
    for index, each in enumerate(positional):
        is_required = index < len(positional) - len(given.defaults)
        yield Parameter(each.arg, is_required, is_keyword=index >= len(given.posonlyargs))
    if given.vararg:
        yield Parameter("*", False, is_keyword=False)
    for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        yield Parameter(each.arg, default is None, is_positional=False)
    if given.kwarg:
        yield Parameter("**", False, is_positional=False)


def _yields(node: ast.AST) -> bool:
    return any(
        isinstance(child, ast.Yield | ast.YieldFrom) or _yields(child)
        for child in ast.iter_child_nodes(node)
        if not isinstance(child, _Function | ast.Lambda | ast.ClassDef)
    )


_USUAL_WIDTH = 88
# In pytest's order, each with its section. The first four count even without it.
_PYTEST_FILES = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}


@dataclass(frozen=True, slots=True)
class Project:
    root: Path
    tests: Path
    # What pytest will take for its rootdir, under which the plugin looks for cassettes.
    rootdir: Path
    pythonpath: tuple[Path, ...]
    line_length: int

    def test_file(self, name: str) -> Path:
        return self.tests / f"{name}.py"

    def cassette(self, name: str, suffix: str) -> Path:
        folder = self.rootdir / "cassettes" / self.tests.relative_to(self.rootdir) / name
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
    """`fallback` is the folder of the nearest pyproject.toml, or else `start`."""
    root, options = _pytest_options(start) or (fallback, {})
    folders = [Path(os.path.normpath(root / path)) for path in _listed(options.get("testpaths"))]
    folders = [folder for folder in folders if folder.is_dir() and folder.is_relative_to(root)]
    usual = [root / name for name in ("tests", "test") if (root / name).is_dir()]
    tests = next(iter([f for f in usual if f in folders] or folders or usual), root / "tests")
    rootdir, options = _pytest_options(tests) or (root, options)
    paths = (Path(os.path.normpath(rootdir / path)) for path in _listed(options.get("pythonpath")))
    return Project(root, tests, rootdir, tuple(paths), _line_length(root))


def _pytest_options(start: Path) -> tuple[Path, Mapping[str, Any]] | None:
    for folder in (start, *start.parents):
        for number, (name, section) in enumerate(_PYTEST_FILES.items()):
            if os.path.isfile(folder / name):
                options = _section(folder / name, section)
                if options is not None or number < 4:
                    return folder, (options or {}).get("ini_options", options or {})
    return None


def _section(file: Path, name: str) -> Mapping[str, Any] | None:
    """A file that cannot be read is for its own tool to complain of."""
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
        return shlex.split(value) if isinstance(value, str) else [str(item) for item in value]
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
