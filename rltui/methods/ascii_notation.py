"""Spelling out a rule's notation for terminals without Unicode."""

import re
import unicodedata

_OPERATORS = str.maketrans(
    {"−": "-", "·": "*", "←": "<-", "→": "->", "…": "...", "±": "+-", "√": "sqrt", "Σ": "sum", "∇": "grad "}
)
_SCRIPT_PREFIXES = {"[₀-₉]+": "_", "[⁰¹²³⁴-⁹ⁿ]+": "^"}


def convert_notation_to_ascii(text: str) -> str:
    """Convert "γ²·r₂" to "gamma^2*r_2"."""
    # As an argument, as in Q(s, ·), the dot is a placeholder and not a product.
    text = re.sub(r"(?<=\()·|·(?=\))", ".", text).translate(_OPERATORS)
    for pattern, prefix in _SCRIPT_PREFIXES.items():
        text = re.sub(pattern, prefix + r"\g<0>", text)
    return re.sub("[α-ω]", _spell_greek_letter, unicodedata.normalize("NFKC", text))


def _spell_greek_letter(match: re.Match[str]) -> str:
    return unicodedata.name(match[0]).split()[-1].lower().replace("lamda", "lambda")
