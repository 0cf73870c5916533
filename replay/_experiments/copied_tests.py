"""A copy of a user's test that starts from its recording, with a stub and other assertions.

Only the user's test knows how to run the agent. Its own assertions are left out of the copy, since
they describe a world that works. A call inside one stays, as it may be what runs the agent.
"""

import ast
import builtins
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from replay._experiments.experiment import Subject

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_INDENT = "    "
# The marker's settings that belong to the original's cassette.
_NOT_COPIED = ("path", "record", "base", "bug")
_ONLY_INSPECT = ("re", "pytest", "json", "math", "agent_run", "trace")
_WITHOUT_SOURCE = 'def test(agent_run):\n    pytest.fail("Run the agent here.")'


@dataclass(frozen=True, slots=True)
class Additions:
    """What a copy adds to its original. Each sequence holds lines of source."""

    # Words to add to the test's name.
    suffix: str
    stub: Sequence[str]
    assertions: Sequence[str]
    # Whether the stub must be in place before the test's fixtures run.
    before_fixtures: bool


def copy_test(subject: Subject, additions: Additions) -> tuple[str, str]:
    """Return the name and the source of the copy, which belongs beside its original."""
    address, bracket, parameters = subject.test.partition("[")
    original = address.rpartition("::")[2]
    words = re.findall(r"[a-z0-9]+", f"{parameters} {additions.suffix}".lower())
    function = _parse(subject)
    function.name = "_".join([original, *words])
    _mark(function, original + bracket + parameters)
    _require(function, "agent_run")

    parts = []
    if "pytest" not in getattr(inspect.unwrap(subject.function or len), "__globals__", ()):
        parts.append("import pytest")
    stub = additions.stub
    if not _narrow_parameters(function, subject.parameters):
        only_these = [
            f"if request.node.callspec.id != {parameters[:-1]!r}:",
            f'{_INDENT}pytest.skip("The stub is for other parameters.")',
        ]
        parts.append(_fixture(function, ["request", "agent_run"], [*only_these, *stub]))
        stub = ()
    elif additions.before_fixtures:
        parts.append(_fixture(function, ["agent_run"], stub))
        stub = ()
    statements = function.body
    if ast.get_docstring(function) is not None:
        statements = statements[1:]
    module = _WithoutAssertions().visit(ast.Module(statements, []))
    function.body = [ast.Pass()]
    head = ast.unparse(function).removesuffix(f"{_INDENT}pass")
    kept = [_source(statement) for statement in module.body if not isinstance(statement, ast.Pass)]
    parts.append(head + _indented([*stub, *kept, *additions.assertions]))
    return function.name, "\n\n\n".join(parts)


def _parse(subject: Subject) -> _Function:
    try:
        source = inspect.getsource(subject.function or len)
    except (OSError, TypeError):
        source = _WITHOUT_SOURCE
    # A block around it takes the place of dedenting, which would alter a text of several lines.
    if source[0].isspace():
        source = f"if True:\n{source}"
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, _Function))
    return next(functions)


def _mark(function: _Function, base: str) -> None:
    """Give the function one marker, with `base` and the settings that its own markers had."""
    markers = [each for each in function.decorator_list if _is_mark(each, "replay")]
    keywords = [ast.keyword("base", ast.Constant(base))]
    for marker in markers:
        function.decorator_list.remove(marker)
        if isinstance(marker, ast.Call):
            keywords += [each for each in marker.keywords if each.arg not in _NOT_COPIED]
    function.decorator_list.insert(0, ast.Call(ast.Name("pytest.mark.replay"), [], keywords))


def _narrow_parameters(function: _Function, values: Mapping[str, Any]) -> bool:
    """Parametrize the function with these values alone. Return whether its own marks allow that."""
    marks = [each for each in function.decorator_list if _is_mark(each, "parametrize")]
    calls = [mark for mark in marks if isinstance(mark, ast.Call) and mark.args]
    direct = [call for call in calls if all(each.arg != "indirect" for each in call.keywords)]
    names = {name for call in direct for name in re.findall(r"\w+", ast.unparse(call.args[0]))}
    if names != values.keys() or not all(map(_is_literal, values.values())):
        return False
    function.decorator_list = [each for each in function.decorator_list if each not in marks]
    for name, value in values.items():
        function.decorator_list.insert(
            1, ast.Name(f"pytest.mark.parametrize({name!r}, [{value!r}])")
        )
    return True


def _fixture(function: _Function, needs: Sequence[str], body: Sequence[str]) -> str:
    """Return a fixture with this body, and make it the function's first."""
    name = f"stub_for_{function.name}"
    arguments = function.args.args
    own = [each.arg for each in arguments[:1] if each.arg == "self"]
    arguments.insert(len(own), ast.arg(name))
    return f"@pytest.fixture\ndef {name}({', '.join([*own, *needs])}):\n{_indented(body)}"


def _require(function: _Function, fixture: str) -> None:
    arguments = function.args.args
    names = [each.arg for each in (*arguments, *function.args.kwonlyargs)]
    if fixture in names:
        return
    # It goes last, since `mock.patch` passes its mocks first.
    arguments.insert(len(arguments) - len(function.args.defaults), ast.arg(fixture))


class _WithoutAssertions(ast.NodeTransformer):
    """A rewriter that leaves, of each assertion, only the calls that may do some work."""

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        return _statements(_working_calls(node.test))

    def visit_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        call = node.value
        if isinstance(call, ast.Call) and _called_name(call).startswith("assert"):
            return _statements(_working_calls(call))
        return [node]


def _statements(values: Iterator[ast.expr]) -> list[ast.stmt]:
    return [ast.Expr(value) for value in values] or [ast.Pass()]


def _working_calls(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the outermost expressions that do more than look at a result."""
    is_working_call = isinstance(node, ast.Call) and not _only_inspects(node)
    if isinstance(node, ast.Await | ast.NamedExpr) or is_working_call:
        assert isinstance(node, ast.expr)
        yield node
    elif isinstance(node, ast.GeneratorExp | ast.ListComp | ast.SetComp):
        if any(call for part in ast.iter_child_nodes(node) for call in _working_calls(part)):
            yield ast.ListComp(node.elt, node.generators)
    elif not isinstance(node, ast.Lambda | ast.DictComp):
        for part in ast.iter_child_nodes(node):
            yield from _working_calls(part)


def _only_inspects(call: ast.Call) -> bool:
    name = _called_name(call)
    if name.startswith("assert"):
        return True
    if isinstance(call.func, ast.Name):
        return hasattr(builtins, name)
    owner = re.split(r"\W", ast.unparse(call.func))[0]
    return owner in _ONLY_INSPECT or name == "json" or hasattr(str, name)


def _called_name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _is_mark(decorator: ast.expr, name: str) -> bool:
    if isinstance(decorator, ast.Call):
        decorator = decorator.func
    return ast.unparse(decorator).endswith(f"mark.{name}")


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _source(statement: ast.stmt) -> str:
    return ast.unparse(ast.fix_missing_locations(statement))


def _indented(lines: Sequence[str]) -> str:
    return textwrap.indent("\n".join(lines), _INDENT)
