"""Fills a template so that recorded text stays text.

There are three guards. Every value is escaped. Every value has its control characters spelled out.
And the page's policy allows no script, no request and no style but our own.
"""

import base64
import hashlib
from functools import cache
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from replay._trace.phrases import plural, printable

_PACKAGE = "replay._reports.html"
_SHEETS = ("page.css", "traces.css", "suite.css")


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        finalize=_legible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    folder = resources.files(_PACKAGE) / "styles"
    style = "\n".join((folder / name).read_text(encoding="utf-8") for name in _SHEETS)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    environment.globals.update(style=Markup(style), style_digest=digest)
    environment.filters.update(plural=plural, number="{:,}".format, percent=_percent)
    return environment


def _legible(value: object) -> str:
    if isinstance(value, Markup):  # What a macro gives, whose own values have been through here.
        return value
    lines = str(value).replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


def _percent(share: float, decimals: int = 0) -> str:
    return f"{share:.{decimals}%}"
