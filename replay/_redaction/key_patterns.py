"""The formats of well-known API keys and tokens, which are recognised wherever they stand."""

import binascii
import re
from collections.abc import Iterator

from replay._redaction.scanner import MARKER, Span
from replay._redaction.secret_values import looks_random
from replay._regex import Regex

_START = r"(?<![A-Za-z0-9_-])"
_CHAR = r"[A-Za-z0-9_-]"
_ALNUM = r"[A-Za-z0-9]"
# Keys are random, which tells them from names such as sk-learn-compatible-estimators.
_RANDOM = rf"(?={_CHAR}{{0,40}}[0-9A-Z])"

# Each regex, under its hints: literal texts, separated by "|", of which every match holds one.
# A regex runs only on a text that has one of its hints. The secret is the regex's group if it has
# one, and otherwise the whole match.
KEY_PATTERNS = {
    hints: Regex(source)
    for hints, source in {
        # OpenAI, Anthropic, OpenRouter, DeepSeek, Langfuse, Cerebras
        "sk-": rf"(?:{_START}c?sk-{_RANDOM}|(?<![A-Za-z])sk-(?=proj-|ant-)){_CHAR}{{20,}}+",
        # Stripe, Groq, ElevenLabs, Pinecone
        "sk_|rk_": rf"{_START}(?:[sr]k_(?:live|test|prod)_{_ALNUM}{{10,}}+|g?sk_{_ALNUM}{{32,}}+"
        rf"|pcsk_{_CHAR}{{32,}}+)",
        # Webhook signing secrets
        "whsec_": rf"{_START}whsec_[A-Za-z0-9+/=]{{24,}}+",
        # Google
        "AIza": rf"{_START}AIza{_CHAR}{{30,}}+",
        "ya29.": rf"{_START}ya29\.(?:[a-z]\.)?{_CHAR}{{20,}}+",
        "GOCSPX-": rf"{_START}GOCSPX-{_CHAR}{{20,}}+",
        # AWS, and Bedrock's own keys
        "AKIA|ASIA": rf"(?<!{_ALNUM})A[KS]IA[A-Z0-9]{{16}}(?!{_ALNUM})",
        "ABSK": rf"{_START}ABSKQmVkcm9ja[A-Za-z0-9+/=]{{40,}}+",
        # GitHub, Hugging Face, Replicate, npm, LangSmith
        "ghp_|gho_|ghu_|ghs_|ghr_|hf_|r8_|npm_|github_pat_|lsv2_": rf"{_START}"
        rf"(?:(?:gh[pousr]|hf|r8|npm)_{_ALNUM}{{30,}}+"
        rf"|(?:github_pat|lsv2_(?:pt|sk))_{_CHAR}{{30,}}+)",
        # Slack, xAI, Perplexity, Tavily, NVIDIA, GitLab, PyPI
        "xox|xapp-|xai-|pplx-|tvly-|nvapi-|glpat-|pypi-": rf"{_START}"
        rf"(?:(?:xox[abeoprs]|xapp)-[0-9]{_CHAR}{{10,}}+|(?:xai|pplx)-{_ALNUM}{{32,}}+"
        rf"|(?:tvly|nvapi|glpat)-{_RANDOM}{_CHAR}{{20,}}+|pypi-AgE{_CHAR}{{40,}}+)",
        # The last segment of a Slack webhook's URL
        "hooks.slack": rf"hooks\.slack\.com/[a-z]++/T\w++/(?:\w++/){{1,2}}({_ALNUM}{{20,}}+)",
        # The same for Discord and Teams
        "ebhook": rf"(?:/api/webhooks/[0-9]{{17,20}}+|/IncomingWebhook)/({_CHAR}{{32,}}+)",
        # Telegram
        ":AA": rf"(?<![0-9])[0-9]{{8,10}}:AA{_CHAR}{{33}}(?!{_CHAR})",
        # Microsoft Entra, Terraform Cloud, Mailchimp
        "Q~": r"(?<![\w~.-])[\w~.-]{3}[0-9]Q~[\w~.-]{30,33}[\w~-]",
        ".atlasv1.": rf"{_START}{_ALNUM}{{14}}\.atlasv1\.{_CHAR}{{60,}}+",
        "-us": rf"{_START}[0-9a-f]{{32}}-us[0-9]{{1,2}}(?!{_CHAR})",
        # Hashes of passwords, as crypt(3) writes them
        "$": r"\$(?:2[aby]\$[0-9]{2}|apr1|[156y]|argon2(?:id|i|d))\$(?:[\w./=,+]{1,64}+\$){0,3}"
        r"[A-Za-z0-9./+]{22,}+",
        # Resend
        "re_": rf"{_START}re_{_RANDOM}{_ALNUM}{{8}}_{_ALNUM}{{24}}(?!{_CHAR})",
        # SendGrid
        "SG.": rf"{_START}SG\.{_CHAR}{{20,}}+\.{_CHAR}{{20,}}+",
        # JSON Web Tokens
        "eyJ": (
            rf"{_START}eyJ{_CHAR}{{8,}}+"
            rf"(?:(?:\.{_CHAR}*+){{3}}\.{_CHAR}{{16,}}+"  # encrypted, in five parts
            rf"|\.{_CHAR}{{2,}}+\.{_CHAR}*+)"  # signed, in three
        ),
        # PEM
        "PRIVATE KEY": (
            r"-----BEGIN [A-Z2 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
            r"(?=(?:\s|\\+[rn])*+(?:[A-Za-z0-9+/=]{16}|[A-Za-z-]++: ))"  # base64 or a header next
            r"(?:(?:[^-]|-(?!--))*+-----END [A-Z2 ]{0,32}-----"  # up to the last line
            r"|(?:\s*+[A-Za-z0-9+/=]{16,}+)++)"  # or, if cut short, to the end of the base64
        ),
        # Authorization headers that a text quotes
        "earer ": (
            r"\b[Bb]earer "
            rf"(?!\S{{0,15}}{MARKER})"  # not yet redacted
            r"(?=[\w.~+/-]{0,64}[0-9])"  # with a digit, unlike a word
            r"([A-Za-z0-9_.~+/-]{15,}[A-Za-z0-9_]=*+)"
        ),
        "Basic ": r"\bBasic ([A-Za-z0-9+/]{8,}+={0,2})",
    }.items()
}
_PATTERN_BY_HINT = {
    hint: pattern for hints, pattern in KEY_PATTERNS.items() for hint in hints.split("|")
}

# Keys that are a fixed prefix and then random characters: the prefixes, by the least number of
# characters that follow. Some prefixes also begin ordinary names, so the rest must look random.
_PREFIXES = {
    16: "sm_aat_ sm_pat_ sm_sat_",
    20: "gldt- glft- glrt- glsoat- glffct- glimt- glcbt- glptt- gloas- glagent- GR1348941 "
    "sq0atp- sq0csp- dckr_pat_ dckr_oat_ LTAI NRAK- NRII- "
    "hvs. hvb. hvr. FLWSECK- FLWSECK_TEST-",
    32: "shpat_ shpca_ shppa_ shpss_ dapi p8e- ico- pnu_ "
    "pscale_tkn_ pscale_pw_ pscale_oauth_ glc_ glsa_ api_org_ fc- ek_ pat-na1- pat-eu1- AQVN "
    "tskey-auth- tskey-api- A3- tgp_v1_ sb_secret_ figd_ apify_api_ nfp_",
    40: "pylf_v1_ pylf_v2_ phx_ phs_ sbp_ lin_api_ lin_oauth_ ntn_ secret_ pul- sgp_ e2b_ jina_ "
    "dp.pt. dp.st. dp.sa. dp.ct. duffel_test_ duffel_live_ shippo_live_ shippo_test_ fo1_ "
    "rubygems_ tk-us- sha256~ squ_ sqp_ sqa_ tfp_ access-sandbox- access-production- llx-",
    50: "dop_v1_ doo_v1_ dor_v1_ PMAK- AGE-SECRET-KEY-1 HRKU- EZAK EZTK AKCp cmVmd CLOJARS_ "
    "fio-u- rdme_ xkeysib- sntryu_ sntrys_ dt0c01. dnkey- s-s4t2ud- s-s4t2af- eyJrIjoi",
    100: "ATATT3 ops_eyJ fm1a_ fm1r_ fm2_ EAAM EAAC v1.0- bedrock-api-key- ZXlKaGJHY2lPaU",
}
_LEAST_LENGTH = {
    prefix: length for length, prefixes in _PREFIXES.items() for prefix in prefixes.split()
}
_PREFIX = Regex(rf"(?<![A-Za-z0-9_+-])(?:{'|'.join(map(re.escape, _LEAST_LENGTH))})")
_LONGEST_PREFIX = max(map(len, _LEAST_LENGTH))
_LONGEST_DOTTED_PREFIX = len("dt0c01.")
_AFTER_PREFIX = Regex(rf"{_CHAR}++(?:\.{_CHAR}{{8,}}+)*+")
# These go on in standard base64.
_BASE64_PREFIXES = ("glc_", "sntrys_", "ops_", "fm", "eyJ", "bedrock", "ZXlK", "ATATT3")
_BASE64_AFTER_PREFIX = Regex(r"[A-Za-z0-9_+/=-]++")
# These have no separator, so that base64 has them by chance. There a slash comes before them.
_BARE_PREFIXES = ("dapi", "LTAI", "AQVN", "EZAK", "EZTK", "AKCp", "EAAM", "EAAC", "cmVmd")

# Every pattern but Basic needs 16 key characters in a row, which most texts lack. To test that
# quickly, a translation table turns each key character into "x" and every other into a space.
_KEY_RUN = b"x" * 16
_MASK_KEY_CHARACTERS = bytes(
    ord("x") if chr(code).isalnum() or chr(code) in "_-.~+/" else ord(" ") for code in range(256)
)
_MASK_WORD_CHARACTERS = bytes(
    ord("x") if chr(code).isalnum() or chr(code) in "_-" else ord(" ") for code in range(256)
)


def may_hold_known_key(text: str, ascii_text: bytes) -> bool:
    """Take a cheap look for a key. `ascii_text` is `text` with one byte for each character."""
    if _KEY_RUN not in ascii_text.translate(_MASK_KEY_CHARACTERS) and "Basic " not in text:
        return False
    return any(map(text.__contains__, _PATTERN_BY_HINT)) or any(_find_prefixed(text, ascii_text))


def find_known_keys(text: str) -> Iterator[Span]:
    """Find the keys in `text` that have a well-known format. The spans may overlap."""
    yield from _find_prefixed(text, text.encode("ascii", "replace"))
    hinted = (pattern for hint, pattern in _PATTERN_BY_HINT.items() if hint in text)
    for pattern in dict.fromkeys(hinted):
        for match in pattern.compiled.finditer(text):
            if not match[0].startswith("Basic ") or basic_credentials(match[1]):
                yield match.span(match.lastindex or 0)


def _find_prefixed(text: str, ascii_text: bytes) -> Iterator[Span]:
    """Find the keys of `_PREFIXES`. Only the start of each long word is looked at."""
    mask = ascii_text.translate(_MASK_WORD_CHARACTERS) + b" "
    at = 0
    while (start := mask.find(_KEY_RUN, at)) >= 0:
        earliest = max(start - _LONGEST_DOTTED_PREFIX, at)
        at = mask.index(b" ", start)
        prefix = _PREFIX.compiled.search(text, earliest, start + _LONGEST_PREFIX)
        if not prefix or prefix.start() > start:
            continue
        if prefix[0] in _BARE_PREFIXES and text.endswith("/", 0, prefix.start()):
            continue
        body = _AFTER_PREFIX
        if prefix[0].startswith(_BASE64_PREFIXES):
            body = _BASE64_AFTER_PREFIX
        if rest := body.compiled.match(text, prefix.end()):
            at = max(at, rest.end())
            if len(rest[0]) >= _LEAST_LENGTH[prefix[0]] and _is_random(rest[0]):
                yield prefix.start(), rest.end()


def _is_random(rest: str) -> bool:
    return looks_random(rest.replace("/", "+"))


def basic_credentials(encoded: str) -> tuple[str, str] | None:
    """Decode the user and password of HTTP Basic authentication, or return None."""
    try:
        pair = binascii.a2b_base64(encoded, strict_mode=True).decode()
    except ValueError:
        return None
    user, colon, password = pair.partition(":")
    if not colon or not pair.isprintable():
        return None
    return user, password
