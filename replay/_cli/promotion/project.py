"""Where the user's project wants a new test and its cassette. pytest is not asked, or imported."""

import configparser
import os
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


def find(start: Path, fallback: Path) -> Project:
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
