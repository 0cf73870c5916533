"""Names that are also ordinary English words, and how to tell which is meant.

A customer may be called Will, and "Will you check?" must stay as it is. Any name that is not listed
here counts as a name wherever it stands.
"""

from replay._regex import Regex


def word_set(text: str) -> frozenset[str]:
    """Make a set of the words of a text, which is easier to read than a list of literals."""
    return frozenset(text.split())


_GIVEN_NAMES = word_set("""
    ace amber angel april art ash august autumn basil bay bill bob brook buck bud can candy carol
    chance charity chase cherry chip chuck clay cliff crystal daisy dale dawn dean destiny don dot
    drew duke earl eve faith fern frank gene ginger glen grace grant guy harmony hazel heath holly
    honey hope hunter iris ivy jack jade jan jasmine jay jean joy jun june justice ken kit lance
    lily mar mark mason max may melody mercy miles min misty nick norm olive pat patience pearl peg
    penny pierce precious ram randy ray reed rich river rob robin rocky rod rose ruby rusty sandy
    scarlet sky skip sterling sue summer sunny tab tan victor violet wade ward will win
""")
_OTHER_NAMES = word_set("""
    arch baker ball bank banks bar barber bass bath beach bean bear bell berry best bird bishop
    black block blue bond book booth branch bridge bridges bright brooks brown burns bush butler
    call camp card carpenter case cash castle child church close cole cook cross day dear early
    east english field fields fine fish fisher flowers ford forest foster fox free french friend
    frost gates glass gold golden good gray green grey hall hand hard hart head high hill holder
    hood horn house hunt key keys king knight lake lamb land lane large law light link little lock
    long lord love low man march marsh mills mobile money moon moore more moss new nice noble
    north page park parks person pool pope porter post potter power powers price prince read
    reading red rice ring rivers rock rush salt sample sharp shepherd short silver small snow south
    spring stone storm strong sun swift wall walker ware waters way weeks wells west white winter
    wise wolf wood woods worth young
""")
# The words of placeholders, of companies' names and of the providers' own formats.
_COMMON_WORDS = word_set("""
    account admin agent all and anonymous any api app are assistant bot but claude client company
    content corp customer data default demo developer end error example false first for full
    function gemini group guest help here home human inc index info input item json last limited
    list llama llc ltd main message model name none not now null number object one order output
    owner product real refund result role sales service services shop status stop store string
    support system team test text the tool true type unknown url user value was who you
""")
_ORDINARY = _GIVEN_NAMES | _OTHER_NAMES | _COMMON_WORDS
_MONTHS = word_set("jan mar march april may jun june august")
_MODAL_VERBS = word_set("will may can do")
_CONTEXT = 40

_INTRODUCTION = Regex(
    r"(?i)(?<![a-z])(?:name is|name's|i am|i'm|i\u2019m|call me|mrs?\.?|ms\.?|dr\.?) \Z"
)
_GREETING = Regex(r"(?i)(?<![a-z])(?:hi|hello|hey|dear|thanks|thank you|regards|cheers),?\s+\Z")
_SENTENCE_START = Regex(r"(?:\A|[.!?:\n])[\s\"'\u201c(*#>-]*\Z")
_NEXT_WORD = Regex(r" +(\w+)")
# What follows the subject of a sentence, and not a verb or an adjective that opens one.
_AFTER_A_SUBJECT = Regex(
    r"(?!(?:this|his|its|us|as|yours|regards|wishes)\Z)"
    r"(?:\w+s|\w\w+ed|and|or|here|from|had|did|can|could|will|would|should|must|may|said|paid|sent"
    r"|got|made|bought|wrote|told|left|went|lost|also|just|never|still|already|\w+[sd]n)"
)
_BEFORE_A_MONTH = Regex(
    r"(?i)(?:[0-9](?:st|nd|rd|th)?(?: of)?"
    r"|(?<![a-z])(?:in|since|until|last|next|early|late|mid|during))[ -]\Z"
)
_AFTER_A_MONTH = Regex(r"[ ,.-]{1,2}[0-9]")
_QUESTION = Regex(r" [^.!\n]*\?")


def is_ordinary(word: str) -> bool:
    """Whether a name, in lower case, may also be a word."""
    return word in _ORDINARY or len(word) < 3


def is_used_as_name(word: str, text: str, start: int, end: int) -> bool:
    """Whether the ordinary `word`, which stands in `text` from `start` to `end`, is a name."""
    spelled = text[start:end]
    # A plus is the space of a query.
    before = text[max(start - _CONTEXT, 0) : start].replace("+", " ")
    after = text[end : end + 4 * _CONTEXT].replace("+", " ")
    following = _NEXT_WORD.compiled.match(after)
    if not spelled.istitle():
        if word in _COMMON_WORDS:
            return False
        if _GREETING.compiled.search(before):
            return not following
        if _INTRODUCTION.compiled.search(before):
            return word in _GIVEN_NAMES or not following
        return word in _GIVEN_NAMES and spelled.isupper() and spelled == text
    if word in _MONTHS and (
        _BEFORE_A_MONTH.compiled.search(before) or _AFTER_A_MONTH.compiled.match(after)
    ):
        return False
    if following and following[1].isdecimal() and word not in _GIVEN_NAMES:  # Page 3
        return False
    if _INTRODUCTION.compiled.search(before) or not _SENTENCE_START.compiled.search(before):
        return True
    if not following:  # "Price: 5" is a label, and "Will: hello" is a line of a dialogue.
        return word in _GIVEN_NAMES or not after.startswith((":", "-"))
    if word in _MODAL_VERBS and _QUESTION.compiled.match(after):
        return following[1] in ("here", "from", "is", "was", "has", "and")
    return word not in _COMMON_WORDS and bool(_AFTER_A_SUBJECT.compiled.fullmatch(following[1]))
