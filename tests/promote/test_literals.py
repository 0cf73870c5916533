"""The source that `replay promote` makes of a capture's data."""

import ast
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay._promote import codegen

TEXT = st.text(st.characters() | st.sampled_from("\"'\\\n \ud800"), max_size=150)
DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


@given(DATA, st.sampled_from([60, 88, 120]))
def test_a_value_comes_back_as_it_was(value, width):
    source = "\n".join(codegen.lines(codegen.Call("f", [("", value), ("k", value)]), width))

    made = ast.parse(source.encode(), mode="eval").body

    assert repr(ast.literal_eval(made.args[0])) == repr(value)
    assert repr(ast.literal_eval(made.keywords[0].value)) == repr(value)


@pytest.mark.parametrize("width", [79, 88, 100])
def test_the_formatter_has_nothing_to_change(width):
    pytest.importorskip("ruff")
    random, lines = Random(width), []
    words = ["order", "it's", '"so"', "\n", "返品", "é", "e\u0301", "🙂", "\\", "\t", "x" * 30, "a"]
    for _ in range(300):
        text = " ".join(random.choices(words, k=random.randrange(25)))
        value = random.choice([text, [text, 1e22], {"role": "user", "content": text}])
        call = codegen.Call("reply", [(random.choice(["", "message"]), value)])
        lines += [*codegen.lines(call, width), *codegen.lines(value, width, before="INPUT = ")]
    Path("made.py").write_text("\n".join(lines) + "\n", encoding="utf-8")

    for command in (["format", "--diff"], ["check", "--select", "E,W"]):
        ruff = [sys.executable, "-m", "ruff", *command, f"--line-length={width}", "made.py"]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[:3000]
