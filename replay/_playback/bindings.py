"""A run's variables applied to its traffic: into responses, into live requests, and into the take.

`_matching/variables.py` binds values while requests are compared. This module knows the order of
the cassette's requests and responses, and the values that the test and its folders give.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from replay._errors import ReplayError
from replay._interaction.json_body import Json, to_text
from replay._interaction.messages import Headers, Interaction, Request, Response
from replay._interaction.websocket import as_exchanges
from replay._matching.variables import Pending, Variables
from replay._redaction.placeholders import (
    BOUND,
    NAME,
    PLACEHOLDER,
    Substitution,
    may_hold_placeholder,
    split_spelling,
    unescaped,
)
from replay._redaction.scanner import MARKER, Edit, Rules

if TYPE_CHECKING:
    from replay._redaction.rewriter import Rewriter

# The folders that `tempfile` made are `temp_1`, `temp_2` and so on, as they appear in the traffic.
_TEMPORARY = f"{BOUND}temp_"
_LONGEST_ENTRY = 300


class Bindings:
    """What the variables of one run mean for its requests and responses."""

    def __init__(self, variables: Variables, recorded: Sequence[Interaction]) -> None:
        self.variables = variables
        variables.may_take = self._may_take
        # Gives the responses that this run got from a server or a stub.
        self.fresh_responses: Callable[[], Iterable[Response]] = tuple
        self._recorded = recorded
        self._given: dict[str, str] = {}
        self._temporary: list[str] = []
        # What each folder directly under / held when it was bound, by the folder's stand-in.
        self._shallow: dict[str, set[str]] = {}
        # The values that requests' headers have held, which bind nothing until they are needed.
        self._presented: Pending = {}
        # The recording that answered each request, by the id of the request, which is kept alive.
        self._replayed: dict[int, tuple[Request, Interaction]] = {}
        # The text of each set of recorded response headers, and whether the body needs decoding.
        self._heads: dict[Headers, tuple[str, bool]] = {}

    def bind(self, values: Mapping[str, object]) -> None:
        """Carry out `run.bind`, or raise `ReplayError`."""
        for name, value in values.items():
            text = _as_text(name, value)
            stand_in = f"{BOUND}{name}__"
            if self._given.get(stand_in, text) != text:
                raise ReplayError(f"run.bind was given {name} twice, with different values.")
            for other, bound in self._given.items():
                if bound == text and other != stand_in:
                    raise ReplayError(
                        f"run.bind was given one value for both {other[len(BOUND) : -2]} and "
                        f"{name}, so a recording could not tell which it holds. Bind it once."
                    )
            self._given[stand_in] = text
            self._shallow.pop(stand_in, None)
            self._set(stand_in, text)

    def bind_folder(self, name: str, path: str) -> None:
        """Bind a folder that needs no setting. A name that the test has bound is left alone."""
        stand_in = f"{BOUND}{name}__"
        if stand_in not in self._given:
            self._set(stand_in, path)
            if path.count(os.sep) < 2:
                self._shallow[stand_in] = _entries(path)

    def add_temporary_folder(self, path: str) -> None:
        """Note a folder that `tempfile` made during the run."""
        self._temporary.append(path)

    def replayed(self, live: Request, recorded: Interaction) -> Interaction:
        """Return a recording with this run's values in its outcome."""
        response = recorded.response
        error = recorded.error
        text = self._outcome_text(recorded)
        if text or recorded.request.content is not live.content:
            self._replayed[id(live)] = live, recorded
        self._note_headers(recorded.request, live)
        if not text or not (names := set(self.variables.names_in(text))):
            return recorded
        for name in sorted(names - self.variables.values.keys()):
            self._find_value(name)
        self.variables.note_handed_over(text)
        rewriter = _rewriter(self.variables.substitution(text))
        if error:
            error = replace(error, message=rewriter.text(error.message))
        return replace(recorded, response=response and rewriter.response(response), error=error)

    def store_as_sent(self, live: Request) -> None:
        """Keep a replayed request in the take as it is, since it differs from its recording."""
        if id(live) in self._replayed:
            self._replayed[id(live)] = live, replace(self._replayed[id(live)][1], request=live)

    def for_live(self, request: Request) -> Request:
        """Return the request with the values that this run knows in place of their stand-ins."""
        if request.is_function_call or not self._recorded:
            return request
        body = request.body.decode(errors="replace")
        text = f"{request.url} {_header_text(request.headers)} {body}"
        if not any(map(self.variables.value_of, set(self.variables.names_in(text)))):
            return request
        return _rewriter(self.variables.substitution(text)).request(request)

    def for_storage(self, take: Sequence[Interaction]) -> list[Interaction]:
        """Return a take with stand-ins in place of the values that are not secrets."""
        stored = [self._as_recorded(interaction) for interaction in take]
        rules = Substitution(self._stand_ins())
        for number, path in enumerate(self._unnamed_folders(), len(self._recorded_folders) + 1):
            for spelling in {path, os.path.realpath(path)}:
                rules.add(spelling, f"{_TEMPORARY}{number}__")
        stored = _rewriter(rules).interactions(stored)
        for stand_in, entries in self._shallow.items():
            folder = _ShallowFolder(self.variables.values[stand_in], stand_in, entries)
            stored = folder.replace_in(stored)
        if not any(name.startswith(_TEMPORARY) for name in (*rules.used, *self._recorded_folders)):
            return stored
        return _with_folders_in_order(stored)

    def known_secrets(self) -> dict[str, str]:
        """Return the value that each of the cassette's secrets has had in this run."""
        values = self.variables.values
        return {name: values[name] for name in values if MARKER in name and values[name] != name}

    def recorded_names(self) -> Iterable[str]:
        """Return the names of the cassette's variables."""
        return self._first_in_response.keys()

    def has_unbound(self) -> bool:
        """Whether some variable that first appears in a request has no value yet."""
        first = self._first_in_response
        return any(not first[name] and name not in self.variables.values for name in first)

    def without_secrets(self, request: Request) -> Request:
        """Return a request for showing: the bare marker for each secret, and all else filled in."""

        def shown(placeholder: str) -> str | None:
            return MARKER if MARKER in placeholder else self.variables.value_of(placeholder)

        texts = {value: MARKER for value in self.known_secrets().values() if len(value) > 7}
        if not self.variables.is_loose:
            values = ((name, self.variables.value_of(name)) for name in self.variables.kinds)
            texts |= {name: value for name, value in values if value}
        return _rewriter(Substitution(texts, shown)).request(request)

    def _set(self, stand_in: str, value: str) -> None:
        self.variables.bind(stand_in, value)
        if os.path.isabs(value) and (real := os.path.realpath(value)) != value:
            self.variables.aliases[stand_in] = real

    def _stand_ins(self) -> dict[str, str]:
        """Return the stand-in for each value. Of two for one value, the later here is used."""
        variables = self.variables
        names = [name for name in variables.values if name.startswith(BOUND)]
        if not variables.is_loose:
            names += [name for name in variables.values if name in variables.kinds]
        names = [name for name in (*names, *self._given) if name not in self._shallow]
        aliases = {variables.aliases[name]: name for name in names if name in variables.aliases}
        return aliases | {value: name for name in names if (value := variables.value_of(name))}

    def _unnamed_folders(self) -> list[str]:
        named = set(self.variables.values.values())
        return [path for path in self._temporary if path not in named]

    @cached_property
    def _recorded_folders(self) -> list[str]:
        return [name for name in self.recorded_names() if name.startswith(_TEMPORARY)]

    def _as_recorded(self, interaction: Interaction) -> Interaction:
        """Put the stand-ins back into an interaction that was replayed."""
        if id(interaction.request) not in self._replayed or not self._first_in_response:
            return interaction
        live, recorded = self._replayed[id(interaction.request)]
        if any(self.variables.names_in(self._outcome_text(recorded))):
            interaction = replace(interaction, response=recorded.response, error=recorded.error)
            live = recorded.request
        elif any(self.variables.names_in(f"{recorded.request.url} {recorded.request.text}")):
            live = recorded.request
        return replace(interaction, request=live)

    def _may_take(self, name: str, value: str) -> bool:
        if name.startswith(_TEMPORARY):
            made = {spelling for path in self._temporary for spelling in _spellings(path)}
            return unescaped(value) in made
        if name.startswith(BOUND):  # Only `run.bind` can say where the files of this run are.
            return False
        if not self._first_in_response.get(name):
            return True
        if self.variables.was_handed_over(name):
            return False
        # The response that the variable comes from was not replayed, but may have come afresh.
        search = Substitution({value: MARKER, unescaped(value): MARKER})
        rewriter = _rewriter(search)
        return any(rewriter.response(fresh) is not fresh for fresh in self.fresh_responses())

    def _find_value(self, name: str) -> None:
        """Give a variable that no request has bound the value that this run is likely to mean."""
        if name.startswith(_TEMPORARY) and (folders := self._unnamed_folders()):
            self._set(name, folders[0])
        elif name in self._presented and not self._first_in_response.get(name):
            self.variables.bind(name, self._presented[name])

    def _note_headers(self, recorded: Request, live: Request) -> None:
        for name, value in recorded.headers:
            if MARKER in value and PLACEHOLDER.compiled.search(value):
                self.variables.fit(value, live.header(name) or "", self._presented)

    def _outcome_text(self, interaction: Interaction) -> str:
        """Return the text of a response and an error, or nothing if it holds no variable."""
        text = interaction.error.message if interaction.error else ""
        if response := interaction.response:
            head, is_wrapped = self._heads.get(response.headers) or self._read_head(response)
            text += head
            if self.variables.kinds or is_wrapped or may_hold_placeholder(response.body):
                return f"{text} {_Texts.of(response)}"
        return text if "__" in text and PLACEHOLDER.compiled.search(text) else ""

    def _read_head(self, response: Response) -> tuple[str, bool]:
        is_wrapped = response.charset != "utf-8" or "eventstream" in response.media_type
        head = self._heads[response.headers] = _header_text(response.headers), is_wrapped
        return head

    @cached_property
    def _first_in_response(self) -> dict[str, bool]:
        """Each of the cassette's variables, with whether it first appears in a response."""
        first: dict[str, bool] = {}
        seen: set[int] = set()
        for interaction in as_exchanges(self._recorded):
            for name in self.variables.names_in(_new_text(interaction.request, seen)):
                first.setdefault(name, False)
            for name in self.variables.names_in(self._outcome_text(interaction)):
                first.setdefault(name, True)
        return first


class _ShallowFolder(Substitution):
    """Rules for a folder such as /app, which is also how many routes start.

    A path counts only if it leads to something that the folder holds. The folder's path alone
    counts only in traffic that has such a path too.
    """

    def __init__(self, path: str, stand_in: str, earlier_entries: set[str]) -> None:
        super().__init__({path: stand_in})
        self._entries = earlier_entries | _entries(path)
        self._is_named = False

    def replace_in(self, interactions: list[Interaction]) -> list[Interaction]:
        """Return the interactions with the folder's stand-in where the folder is meant."""
        replaced = _rewriter(self).interactions(interactions)
        if not self._is_named:
            return interactions
        return _rewriter(self).interactions(replaced)

    def in_text(self, text: str, label: str) -> Iterable[Edit]:
        for edit in super().in_text(text, label):
            entry = re.match(r"/([\w.-]*\w)", unescaped(text[edit.end : edit.end + _LONGEST_ENTRY]))
            if entry and entry[1] in self._entries:
                self._is_named = True
                yield edit
            elif self._is_named and not entry:
                yield edit


class _Texts(Substitution):
    """Rules that change nothing, and collect every text that they are shown."""

    def __init__(self) -> None:
        super().__init__()
        self._texts: list[str] = []

    @classmethod
    def of(cls, response: Response) -> str:
        """Return the texts of a response, with its escapes undone and its streams joined."""
        rules = cls()
        _rewriter(rules).response(response)
        return "\n".join(rules._texts)

    def may_match(self, text: str) -> bool:
        return True

    def in_text(self, text: str, label: str) -> list[Edit]:
        self._texts.append(text)
        return []


def _rewriter(rules: Rules) -> "Rewriter":
    from replay._redaction.rewriter import Rewriter  # A replay with no variables needs none.

    return Rewriter(rules)


def _entries(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _new_text(request: Request, seen: set[int]) -> str:
    """Return the text of a request, without the parts of a shared history that are in `seen`."""
    texts = [unescaped(request.url), _header_text(request.headers)]
    content = request.content
    if not (isinstance(content, Json) and isinstance(content.value, dict)):
        return " ".join([*texts, request.text, unescaped(request.text)])
    for field in content.value.values():
        parts = field if isinstance(field, list) else [field]
        texts += [to_text(part) for part in parts if id(part) not in seen]
        seen.update(map(id, parts))
    return " ".join(texts)


def _header_text(headers: Headers) -> str:
    return " ".join([value for _, value in headers])


def _spellings(path: str) -> set[str]:
    return {unescaped(path), unescaped(os.path.realpath(path))}


def _with_folders_in_order(interactions: list[Interaction]) -> list[Interaction]:
    """Number the temporary folders as they appear, whatever others the run has made."""
    numbers: dict[str, int] = {}

    def rename(placeholder: str) -> str | None:
        if not placeholder.startswith(_TEMPORARY):
            return None
        name = split_spelling(placeholder)[0]
        number = numbers.setdefault(name, len(numbers) + 1)
        return f"{_TEMPORARY}{number}{placeholder[len(name) - 2 :]}"

    return _rewriter(Substitution(for_placeholder=rename)).interactions(interactions)


def _as_text(name: str, value: object) -> str:
    from uuid import UUID  # It is slow to import, and few tests bind anything.

    if not re.fullmatch(NAME, name) or re.fullmatch(r"temp_\d+", name):
        raise ReplayError(
            f"run.bind cannot use the name {name!r}. Use ASCII letters and digits, with single "
            "underscores between them, and not temp_ with a number."
        )
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike | UUID):
        raise ReplayError(
            f"run.bind takes a text, a path, an integer or a UUID for {name}, not "
            f"{type(value).__name__}."
        )
    text = os.path.abspath(os.fsdecode(value)) if isinstance(value, os.PathLike) else str(value)
    if os.path.isabs(text):
        text = text.rstrip("/\\")
    if not any(map(str.isalnum, text)):
        raise ReplayError(f"run.bind was given {value!r} for {name}, which has no letter or digit.")
    return text
