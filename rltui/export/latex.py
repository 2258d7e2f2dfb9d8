"""The comparison table as a LaTeX tabular."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from rltui.compare.columns import EMPTY_CELL, TableCell, TableColumn

_INTERVAL_ALIGNMENT = r"r@{\,}l"
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_MATH_COMMANDS = {
    **{
        letter: name.lower() if letter.islower() else name.title()
        for letter in _GREEK_LETTERS
        for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
    },
    **{"ε": "varepsilon", "→": "rightarrow", "←": "leftarrow", "≤": "leq", "≥": "geq", "≈": "approx"},
    **{"≠": "neq", "∞": "infty", "∇": "nabla", "×": "times", "±": "pm"},
}
_REPLACEMENTS = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: rf"\ensuremath{{\{command}}}" for character, command in _MATH_COMMANDS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    # The default font encoding has this character only in its typewriter font.
    '"': r"\texttt{\char34}",
    "−": r"\ensuremath{-}",
}
# Beyond the Latin letters and punctuation that pdfLaTeX reads from UTF-8.
_UNSUPPORTED_CHARACTER = re.compile("[^\x00-\u017f–—‘’“”…•]|[ĦħĸĿŀŉŦŧſ]")


def format_latex_table(columns: Sequence[TableColumn], notes: Sequence[str], footnote: str = "") -> str:
    """Return the tabular, with `notes` as comments to write a caption from. No text may have a line break."""
    alignments, headings, cells = zip(*map(_format_column, columns), strict=True)
    rows = [_format_row(row) for row in (headings, *zip(*cells, strict=True))]
    lines = [
        r"% Needs \usepackage{booktabs}"
        + ("." if "".join(rows).isascii() else r" and \usepackage[T1]{fontenc}."),
        *(f"% {line}" for note in notes for line in textwrap.wrap(note, 108)),
        r"{\small\setlength{\tabcolsep}{4pt}%",
        rf"\begin{{tabular}}{{{' '.join(alignments)}}}",
        r"\toprule",
        rows[0],
        r"\midrule",
        *rows[1:],
        r"\bottomrule",
    ]
    if footnote:
        column_count = len(columns) + alignments.count(_INTERVAL_ALIGNMENT)
        lines.append(rf"\multicolumn{{{column_count}}}{{l}}{{\scriptsize {_escape_latex(footnote)}}} \\")
    return "\n".join([*lines, r"\end{tabular}}", ""])


def find_unsupported_characters(source: str) -> str:
    """Return the characters outside the comments of `source` that pdfLaTeX cannot typeset."""
    body = "".join(line for line in source.splitlines() if not line.startswith("%"))
    return "".join(dict.fromkeys(_UNSUPPORTED_CHARACTER.findall(body)))


def _format_column(column: TableColumn) -> tuple[str, str, list[str]]:
    """Return the alignment, heading and cells. Intervals get their own column, so that estimates align."""
    heading, texts = _escape_latex(column.heading), [cell.text for cell in column.cells]
    if not column.is_numeric:
        return (
            "l",
            heading,
            ["--" if cell == EMPTY_CELL else _escape_latex(cell.text) for cell in column.cells],
        )
    if not any(" [" in text for text in texts):
        return "r", heading, list(map(_format_numbers, texts))
    return _INTERVAL_ALIGNMENT, _span_two_columns(heading), list(map(_format_estimate, column.cells))


def _format_estimate(cell: TableCell) -> str:
    value, _, interval = map(_format_numbers, cell.text.partition(" ["))
    if not cell.values:
        return _span_two_columns(value)
    return rf"{value} & {{\scriptsize [{interval}}}" if interval else f"{value} &"


def _span_two_columns(text: str) -> str:
    return rf"\multicolumn{{2}}{{c}}{{{text}}}"


def _format_row(cells: Sequence[str]) -> str:
    row = " & ".join(cells)
    # The command that ends the previous row would read a leading [, ( or * as its argument.
    return "{}" * row.startswith(("[", "(", "*")) + rf"{row} \\"


def _format_numbers(text: str) -> str:
    """Typeset minus signs, exponents and infinity."""
    if text == "-":
        return "--"
    text = re.sub(r"(\d)e\+?(-?)0*(\d+)", r"\1$\\times 10^{\2\3}$", _escape_latex(text))
    text = re.sub(r"(?<!\{)-(?=\d|inf)", "$-$", text).replace("inf", r"$\infty$")
    return text.replace("$$", "")


def _escape_latex(text: str) -> str:
    characters = unicodedata.normalize("NFC", text)
    escaped = "".join(_REPLACEMENTS.get(character, character) for character in characters)
    # Break the ligatures -- and ,, so that each character is kept.
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)
