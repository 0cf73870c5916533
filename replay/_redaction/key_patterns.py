"""Credentials that are known by their look, wherever they stand."""

import binascii
from collections.abc import Iterator

from replay._redaction.scanner import MARKER, Regex

_START = r"(?<![A-Za-z0-9_-])"
_BODY = r"[A-Za-z0-9_-]"
_ALNUM = r"[A-Za-z0-9]"
# Keys are random, which tells them from names such as sk-learn-compatible-estimators.
_RANDOM = rf"(?={_BODY}{{0,40}}[0-9A-Z])"

# Texts of which a match holds one, and the regex. The secret is its group, or all of it.
_SHAPES = {
    hints: Regex(source)
    for hints, source in {
        # OpenAI, Anthropic, OpenRouter, DeepSeek, Langfuse, Cerebras
        "sk-": rf"(?:{_START}c?sk-{_RANDOM}|(?<![A-Za-z])sk-(?=proj-|ant-)){_BODY}{{20,}}+",
        # Stripe, Groq, ElevenLabs, Pinecone
        "sk_|rk_": rf"{_START}(?:[sr]k_(?:live|test)_{_ALNUM}{{10,}}+|g?sk_{_ALNUM}{{32,}}+"
        rf"|pcsk_{_BODY}{{32,}}+)",
        "whsec_": rf"{_START}whsec_[A-Za-z0-9+/=]{{24,}}+",
        # Google
        "AIza": rf"{_START}AIza{_BODY}{{30,}}+",
        "ya29.": rf"{_START}ya29\.(?:[a-z]\.)?{_BODY}{{20,}}+",
        "GOCSPX-": rf"{_START}GOCSPX-{_BODY}{{20,}}+",
        # AWS, and Bedrock's own keys
        "AKIA|ASIA": rf"(?<!{_ALNUM})A[KS]IA[A-Z0-9]{{16}}(?!{_ALNUM})",
        "ABSK": rf"{_START}ABSKQmVkcm9ja[A-Za-z0-9+/=]{{40,}}+",
        # GitHub, Hugging Face, Replicate, npm, LangSmith
        "ghp_|gho_|ghu_|ghs_|ghr_|hf_|r8_|npm_|github_pat_|lsv2_": rf"{_START}"
        rf"(?:(?:gh[pousr]|hf|r8|npm)_{_ALNUM}{{30,}}+"
        rf"|(?:github_pat|lsv2_(?:pt|sk))_{_BODY}{{30,}}+)",
        # Slack, xAI, Perplexity, Tavily, NVIDIA, GitLab, PyPI
        "xox|xapp-|xai-|pplx-|tvly-|nvapi-|glpat-|pypi-": rf"{_START}"
        rf"(?:(?:xox[abeprs]|xapp)-[0-9]{_BODY}{{10,}}+|(?:xai|pplx)-{_ALNUM}{{32,}}+"
        rf"|(?:tvly|nvapi|glpat)-{_RANDOM}{_BODY}{{20,}}+|pypi-AgE{_BODY}{{40,}}+)",
        "/services/T": rf"hooks\.slack\.com/services/T\w++/B\w++/({_ALNUM}{{20,}}+)",
        # Telegram
        ":AA": rf"(?<![0-9])[0-9]{{8,10}}:AA{_BODY}{{33}}(?!{_BODY})",
        # SendGrid
        "SG.": rf"{_START}SG\.{_BODY}{{20,}}+\.{_BODY}{{20,}}+",
        # JSON Web Tokens, signed or encrypted
        "eyJ": rf"{_START}eyJ{_BODY}{{8,}}+(?:(?:\.{_BODY}*+){{3}}\.{_BODY}{{16,}}+"
        rf"|\.{_BODY}{{2,}}+\.{_BODY}*+)",
        # PEM. One that is cut short goes as far as its base64 does.
        "PRIVATE KEY": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?=(?:\s|\\+[rn])*+(?:[A-Za-z0-9+/=]{16}|[A-Za-z-]++: ))"
        r"(?:(?:[^-]|-(?!--))*+-----END [A-Z ]{0,32}-----|(?:\s*+[A-Za-z0-9+/=]{16,}+)++)",
        "earer ": rf"\b[Bb]earer (?!\S{{0,15}}{MARKER})(?=[\w.~+/-]{{0,64}}[0-9])"
        r"([A-Za-z0-9_.~+/-]{15,}[A-Za-z0-9_]=*+)",
        "Basic ": r"\bBasic ([A-Za-z0-9+/]{8,}+={0,2})",
    }.items()
}
_HINTS = {hint: shape for hints, shape in _SHAPES.items() for hint in hints.split("|")}
# Each shape but the last has a run of this many key characters, which most texts lack.
_RUN = b"x" * 16
_AS_RUNS = bytes(
    ord("x") if chr(code).isalnum() or chr(code) in "_-.~+/" else ord(" ") for code in range(256)
)


def may_be_in(text: str, ascii_text: bytes) -> bool:
    if _RUN not in ascii_text.translate(_AS_RUNS) and "Basic " not in text:
        return False
    return any(map(text.__contains__, _HINTS))


def find_known_keys(text: str) -> Iterator[tuple[int, int]]:
    for shape in dict.fromkeys(shape for hint, shape in _HINTS.items() if hint in text):
        for found in shape.compiled.finditer(text):
            if not found[0].startswith("Basic ") or basic_credentials(found[1]):
                yield found.span(found.lastindex or 0)


def basic_credentials(encoded: str) -> tuple[str, str] | None:
    """The user and the password, if this is base64 for such a pair."""
    try:
        pair = binascii.a2b_base64(encoded, strict_mode=True).decode()
    except ValueError:
        return None
    user, colon, password = pair.partition(":")
    return (user, password) if colon and pair.isprintable() else None
