"""The ways of writing a credential other than `name=value` and `name: value`.

Command lines, SQL, markup, source code and sentences each have their own. Every way is one row of
`_IDIOMS`, which only points at a value and says what it is called. `secret_fields.py` then judges
the name and the value as it does anywhere else.
"""

from collections.abc import Iterator
from typing import NamedTuple

from replay._regex import Regex

_NAME = r"(?P<name>[\w./-]{1,100}+)"
_IN_QUOTES = r""""(?:[^"\\\r\n]|\\.){1,4096}+"|'[^'\r\n]{1,4096}+'"""
_QUOTED = rf"(?P<value>{_IN_QUOTES})"
_WORD = rf"""(?P<value>{_IN_QUOTES}|[^\s"'`\\<>|;&=-][^\s"'`\\<>]{{0,4096}}+)"""
_LINE_END = r"(?=[ \t]*+(?:[\r\n#]|\Z))"
# The rest of one command, which may go on over lines that end in a backslash.
_ARGUMENTS = r"\b(?:[^\r\n|;&]|(?<=\\)\n){0,200}?[ \t]"
_SECRET_WORD = r"(?:password|passwd|passphrase|passcode|pwd|secret|(?:auth)?token|key)"
_NAME_IN_WORDS = (
    r"\b(?P<name>(?:(?:api|access|secret|private|license|page|next|public|cache|idempotency"
    rf"|primary|foreign|partition|sort|object) )?{_SECRET_WORD})"
)
# A word without the punctuation that ends its sentence.
_LOOSE_WORD = r"(?P<value>[^\s`\"'<>\\]{7,4096}[^\s`\"'<>\\.,;:)*?|])"
_NAME_HINTS = ("pass", "pw", "secret", "token", "key", "auth")


class Mention(NamedTuple):
    """A value that may be a credential, with the name that it goes by."""

    name: str
    start: int
    end: int
    is_quoted: bool
    # The syntax is also that of harmless text, so the value must look random whatever its name.
    is_loose: bool


class _Idiom:
    """A regex with a group `value`, and with a group `name` unless the value is a password."""

    def __init__(self, hints: tuple[str, ...], source: str, *, is_loose: bool = False) -> None:
        """The regex runs only on a text that holds one of `hints`, once in lower case."""
        self.hints = hints
        self.regex = Regex(source)
        self.is_loose = is_loose


# Programs that take a password after a flag of one letter, which means other things elsewhere.
_COMMANDS = (
    _Idiom(("mysql", "mariadb"), rf"(?:mysql|mariadb)[a-z]{{0,8}}+{_ARGUMENTS}-p{_WORD}"),
    _Idiom(("securestring",), rf"ConvertTo-SecureString (?:-String )?{_QUOTED}"),
    _Idiom(("sshpass",), rf"sshpass -p ?{_WORD}"),
    _Idiom((" -p ",), rf"\b(?:login|twine|mongo(?:sh|dump|restore)?){_ARGUMENTS}-p {_WORD}"),
    _Idiom((" -p ",), rf"\b(?:sqlcmd|bcp|mosquitto_[ps]ub|zip|unzip){_ARGUMENTS}-P {_WORD}"),
    _Idiom(("htpasswd",), rf"htpasswd -[a-zA-Z]{{0,3}}b[a-mo-zA-Z]{{0,3}} \S++ \S++ {_WORD}"),
    _Idiom(("redis-cli",), rf"redis-cli{_ARGUMENTS}-a {_WORD}"),
    _Idiom(("ldap",), rf"ldap[a-z]{{3,8}}+{_ARGUMENTS}-w {_WORD}"),
    _Idiom(
        ("curl ",),
        rf"curl{_ARGUMENTS}(?:-[a-zA-Z]{{0,3}}[uU] ?|--(?:proxy-)?user[ =])"
        rf"""["']?[^\s:"']{{0,100}}+:{_WORD}""",
    ),
    _Idiom(
        ("curl ",),
        rf"""curl{_ARGUMENTS}(?:-u|--user) ["']?(?P<value>[\w-]{{16,200}}+):(?![^\s"'])""",
        is_loose=True,
    ),
    # Any program: a user's flag and then a password's, or one flag for both.
    _Idiom((" -p ",), rf" -[uU] ?[\w.@-]{{1,100}}+{_ARGUMENTS}-[pP] {_WORD}", is_loose=True),
    _Idiom(
        (" -u ", " -a ", " --user", " --auth", " --cred"),
        rf"""(?<= )(?:-[ua]|--(?:user|auth|cred)[a-z]{{0,8}}+)[ =]["']?[\w.@-]{{1,100}}+:{_WORD}""",
        is_loose=True,
    ),
    # SQL, and connection strings that are no URL
    _Idiom(("identified ",), rf"(?i)identified (?:with \w++ )?(?:by|as) {_QUOTED}"),
    _Idiom(("identified ",), r"(?i)user \S{1,80}+ identified by (?P<value>[\w$#!]++)"),
    _Idiom(("@tcp(",), r"(?<![\w.-])[\w.-]++:(?P<value>[^\s\"']{1,100}?)@tcp\("),
    _Idiom(
        ("jdbc:", "sqlplus "),
        r"(?:jdbc:oracle:\w++:|sqlplus (?:-\w++ )?)\w++/(?P<value>[^\s@\"']{1,100}+)",
    ),
    _Idiom((":5432:",), r"(?m)^[\w.*-]++:5432:[\w*-]++:[\w.@-]++:(?P<value>\S++)"),
    _Idiom((".login(",), rf"\.login\([^,()\r\n]{{1,100}}+, ?{_QUOTED}\)"),
)
_IDIOMS = (
    *_COMMANDS,
    # Command lines
    _Idiom((" -",), rf"(?<=[\w\"'\\] )--?(?P<name>[A-Za-z][\w-]{{2,60}}+) {_WORD}"),
    _Idiom(("\n ",), rf"\\\r?\n[ \t]{{1,40}}+--{_NAME} {_WORD}"),
    _Idiom((" pass:",), rf"-pass\w{{0,3}}+ pass:{_WORD}"),
    _Idiom(("-stdin",), rf"echo (?:-n )?{_WORD} ?\|[^\r\n|]{{1,200}}?--password-stdin"),
    _Idiom(
        (" set ",),
        rf"\b(?:config|configure|secret|secrets) set {_NAME} (?:--body |-b |--value )?{_WORD}",
    ),
    # Settings with a space for a sign
    _Idiom(
        _NAME_HINTS,
        rf"(?m)^[ \t]{{0,40}}+(?:(?:ENV|SetEnv|setx|#define|proxy_set_header) ++)?"
        rf"(?!Password ){_NAME}[ \t]{{1,40}}+{_WORD};?{_LINE_END}",
    ),
    _Idiom(("password",), rf"\b(?:machine \S++|default)\s++login \S++\s++password {_WORD}"),
    # SQL
    _Idiom(("password", "secret"), r"(?<!\w)(?P<name>PASSWORD|SECRET) (?P<value>'[^'\r\n]++')"),
    _Idiom(
        ("password",),
        r"(?i)\b(?:user|role) [^\r\n;]{1,100}? password "
        r"(?P<value>'[^'\r\n]++')(?=[;,)]|\Z| [a-z]++;)",
    ),
    _Idiom(("password for ",), rf"(?i)set password for \S{{1,100}}+ ?= ?(?:password\()?{_QUOTED}"),
    # Source code
    _Idiom(
        ("password",),
        r"(?i)password ?= ?(?:crypt|md5|sha[12]|password|secretstr)\(" + _QUOTED,
    ),
    _Idiom(("set", "with"), rf"\.(?:[sS]et|with)_?(?P<name>\w{{3,40}}+)\({_QUOTED}\)"),
    _Idiom(
        ("auth", "credential"),
        r"(?:auth ?= ?|(?:Basic|Digest)Auth\(?|Credentials?\(?)[(\[]"
        rf"[^,()\r\n]{{1,100}}+, ?{_QUOTED}[)\]]",
    ),
    _Idiom(
        ("auth", "credential"),
        r"(?:[aA]uth(?:enticate)?|Credentials?)\((?:[^,()\r\n]{1,100}+, ?){0,3}" rf"{_QUOTED}\)",
        is_loose=True,
    ),
    # Any syntax in which only punctuation or tags part a name from its value: a table's cells, a
    # call's arguments, an arrow, or a label on the line above.
    _Idiom(
        _NAME_HINTS,
        r"(?i)(?<![\w./-])(?=[\w.-]{0,60}?(?:pass|pw|secret|token|key))"
        r"(?P<name>(?:api |access |secret )?[\w.-]{2,100}+)"
        r"""(?:["'`*\])]{0,3}+:?[ ]{0,40}+(?:[|\t(→]|-?->|<-|[-\u2013\u2014] |(?<=:)\r?\n)"""
        r"""|["'],|(?<=[a-z]),(?= ["'])|:?(?:</\w{1,9}>:?\s{0,40}+){1,3}+)"""
        r"""(?:[\s"'`*]|<\w{1,9}+(?: [^<>]{0,100}+)?>){0,40}+"""
        rf"""(?={_LOOSE_WORD}(?![\w"']++ ?[:=]))""",
        is_loose=True,
    ),
    # Records of a name and a value, in YAML, HCL and XML
    _Idiom(
        ("value",),
        rf"""\b(?:[nN]ame|[kK]ey) {{0,9}}+[:=] ["']?{_NAME}["']?,?\s{{1,80}}+"""
        rf"(?:(?:type|description)\b[^\n]{{0,200}}+\s{{1,80}}+)?[vV]alue {{0,9}}+[:=] {_WORD}",
    ),
    _Idiom(("variable ",), rf'variable "{_NAME}" \{{[^{{}}]{{0,300}}?default {{1,20}}+= {_QUOTED}'),
    _Idiom(
        ("value=", "content="),
        rf"""\s(?:name|key|id|type)=["']{_NAME}["'](?=[^<>]{{0,300}}?(?<=\s)"""
        rf"(?:value|content)={_QUOTED})",
    ),
    _Idiom(("value=",), rf"""\svalue={_QUOTED}[^<>]{{0,300}}?\s(?:name|key)=["']{_NAME}["']"""),
    _Idiom(
        ("</",),
        rf"""<(?:entry|param|property|string|setting|item) (?:name|key)=["']{_NAME}["']>"""
        r"(?P<value>[^<\r\n]++)</",
    ),
    _Idiom(
        ("</name>", "</key>"),
        rf"(?i)<(?:name|key)>{_NAME}</\w++>\s*+<(?:value|string)>(?P<value>[^<\r\n]++)</",
    ),
    # Sentences
    _Idiom(
        _NAME_HINTS,
        rf"(?i){_NAME_IN_WORDS}(?:\**+:\**+| is:?| (?:was |has been )?(?:re)?set to)? "
        rf"[`*\"']{{0,2}}+{_LOOSE_WORD}",
        is_loose=True,
    ),
    # The name, perhaps a phrase that says whose it is, and a verb or a colon.
    _Idiom(
        _NAME_HINTS,
        rf"(?i){_NAME_IN_WORDS}"
        r"(?: (?:for|of|to|on|from|you|we)(?: [\w@.'-]{1,40}+){1,5}?| \([^()\r\n]{1,40}+\))?"
        r"(?::| (?:is|was|will be|should be)(?: now| still)?:?"
        r"|(?: was| has been)? (?:changed|updated|rotated) to|(?<=word) to) "
        rf"[`*\"']{{0,2}}+{_LOOSE_WORD}",
        is_loose=True,
    ),
    _Idiom(
        ("passw", "passphrase"),
        r"""(?i)\bpass(?:word|phrase) (?:is|to) ["'`](?P<value>[^\s"'`]{6,100}+)["'`]""",
    ),
)
# Every other idiom holds a secret's name, for which there is a cheap look already.
COMMAND_HINTS = tuple(dict.fromkeys(hint for idiom in _COMMANDS for hint in idiom.hints))

_INSERT = Regex(r"(?i)insert into [\w.\"`]++ ?\(([^()]{1,1000}+)\)\s*+values\s*+")
_SQL_VALUE = Regex(r"[\s,]*+(\()?\s*+('(?:[^']|'')*+'|(?:[^,()']|\([^()]{0,200}+\)){1,200}+)\)?")
_CSV_HEAD = Regex(r"(?m)^[\w -]{1,40}+(?:,[\w -]{1,40}+)++(?=\r?\n)")
_CSV_ROW = Regex(r"\r?\n([^\r\n]++)")


def find_mentions(text: str) -> Iterator[Mention]:
    """Find the values in `text` that some idiom gives a name to."""
    lower = text.lower()
    has_name = any(map(lower.__contains__, _NAME_HINTS))
    for idiom in _IDIOMS if has_name else _COMMANDS:
        if any(map(lower.__contains__, idiom.hints)):
            for match in idiom.regex.compiled.finditer(text):
                name = match.groupdict().get("name", "password")
                yield _mention(name, text, *match.span("value"), is_loose=idiom.is_loose)
    if has_name and "insert into " in lower:
        yield from _in_inserts(text)
    if has_name and "\n" in text and "," in text:
        yield from _in_tables(text)


def _mention(name: str, text: str, start: int, end: int, *, is_loose: bool = False) -> Mention:
    if text[start] in "\"'" and text[end - 1] == text[start]:
        return Mention(name, start + 1, end - 1, True, is_loose)
    return Mention(name, start, start + len(text[start:end].rstrip(";,")), False, is_loose)


def _in_inserts(text: str) -> Iterator[Mention]:
    """Name the strings of SQL's INSERT by their columns."""
    at = 0
    while insert := _INSERT.compiled.search(text, at):
        columns = [column.strip(' \n"`') for column in insert[1].split(",")]
        at = insert.end()
        count = 0
        while value := _SQL_VALUE.compiled.match(text, at):
            column = count % len(columns)
            if bool(value[1]) != (column == 0):  # A row, and nothing else, opens with a bracket.
                break
            if value[2].startswith("'"):
                yield _mention(columns[column], text, *value.span(2))
            at = value.end()
            count += 1


def _in_tables(text: str) -> Iterator[Mention]:
    """Name the cells of CSV by their columns, for as long as the rows fit the heading."""
    at = 0
    while head := _CSV_HEAD.compiled.search(text, at):
        columns = head[0].split(",")
        at = head.end()
        if any(column.startswith(" ") for column in columns):  # A sentence, or a list in code.
            continue
        while (row := _CSV_ROW.compiled.match(text, at)) and row[1].count(",") == len(columns) - 1:
            start = row.start(1)
            for column, cell in zip(columns, row[1].split(","), strict=True):
                if cell:
                    yield _mention(column, text, start, start + len(cell))
                start += len(cell) + 1
            at = row.end()
