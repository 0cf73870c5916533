"""The formats of well-known API keys and tokens, which are recognised wherever they stand."""

import binascii
from collections.abc import Iterator

from replay._redaction.scanner import MARKER, Regex, Span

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
        "sk_|rk_": rf"{_START}(?:[sr]k_(?:live|test)_{_ALNUM}{{10,}}+|g?sk_{_ALNUM}{{32,}}+"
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
        rf"(?:(?:xox[abeprs]|xapp)-[0-9]{_CHAR}{{10,}}+|(?:xai|pplx)-{_ALNUM}{{32,}}+"
        rf"|(?:tvly|nvapi|glpat)-{_RANDOM}{_CHAR}{{20,}}+|pypi-AgE{_CHAR}{{40,}}+)",
        # The last segment of a Slack webhook's URL
        "/services/T": rf"hooks\.slack\.com/services/T\w++/B\w++/({_ALNUM}{{20,}}+)",
        # Telegram
        ":AA": rf"(?<![0-9])[0-9]{{8,10}}:AA{_CHAR}{{33}}(?!{_CHAR})",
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
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
            r"(?=(?:\s|\\+[rn])*+(?:[A-Za-z0-9+/=]{16}|[A-Za-z-]++: ))"  # base64 or a header next
            r"(?:(?:[^-]|-(?!--))*+-----END [A-Z ]{0,32}-----"  # up to the last line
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

# Every pattern but Basic needs 16 key characters in a row, which most texts lack. To test that
# quickly, a translation table turns each key character into "x" and every other into a space.
_KEY_RUN = b"x" * 16
_MASK_KEY_CHARACTERS = bytes(
    ord("x") if chr(code).isalnum() or chr(code) in "_-.~+/" else ord(" ") for code in range(256)
)


def may_hold_known_key(text: str, ascii_text: bytes) -> bool:
    """Take a cheap look for a key. `ascii_text` is `text` with one byte for each character."""
    if _KEY_RUN not in ascii_text.translate(_MASK_KEY_CHARACTERS) and "Basic " not in text:
        return False
    return any(map(text.__contains__, _PATTERN_BY_HINT))


def find_known_keys(text: str) -> Iterator[Span]:
    """Find the keys in `text` that have a well-known format. The spans may overlap."""
    hinted = (pattern for hint, pattern in _PATTERN_BY_HINT.items() if hint in text)
    for pattern in dict.fromkeys(hinted):
        for match in pattern.compiled.finditer(text):
            if not match[0].startswith("Basic ") or basic_credentials(match[1]):
                yield match.span(match.lastindex or 0)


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
