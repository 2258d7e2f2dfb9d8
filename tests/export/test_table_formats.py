import shutil
import string
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rltui.compare.columns import EMPTY_CELL, TableCell, TableColumn
from rltui.export.latex import find_unsupported_characters, format_latex_table
from rltui.export.markdown import format_markdown_table

FRAGMENTS = [*string.punctuation, "a", "1", " ", "é", "学", "**", "](x)", "<b>", "&amp;", "---", "]: x"]
NAMES = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map(lambda parts: " ".join("".join(parts).split()))


def make_column(heading, texts, *, is_numeric=False):
    cells = [EMPTY_CELL if text is None else TableCell(text, {heading: text}) for text in texts]
    return TableColumn(heading, cells, is_numeric)


@given(st.lists(NAMES.filter(bool), min_size=3, max_size=12))
@example(["a\\|b", "_a_ b_c", "![a](b)", "1. a", "- a", "# a", "[a]: b", "~~a~~", "`a`", "<http://a.b>"])
def test_markdown_renders_names_as_plain_text(names):
    source = format_markdown_table([make_column(names[0], names[1:])], names)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert [[(child.type, child.content) for child in children] for children in inlines] == [
        [("text", name)] for name in names * 2
    ]


def test_latex_escapes_names_and_typesets_numbers():
    columns = [
        make_column("a_b", [r"[x]\y{z}", "*50% & $#~^", "γ→<-->|", "é"]),
        make_column("score", ["-1.5 [-inf, 2e+07]*", "1e-05", None, "80% [0%, 99%]"], is_numeric=True),
    ]
    lines = format_latex_table(columns, ["A note."]).splitlines()
    assert lines[lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")] == [
        r"a\_b & \multicolumn{2}{c}{score} \\",
        r"\midrule",
        r"{}[x]\textbackslash{}y\{z\} & $-$1.5 & {\scriptsize [$-\infty$, 2$\times 10^{7}$]*} \\",
        r"{}*50\% \& \$\#\textasciitilde{}\textasciicircum{} & 1$\times 10^{-5}$ & \\",
        r"\ensuremath{\gamma}\ensuremath{\rightarrow}\textless{}-{}-\textgreater{}\textbar{} & "
        r"\multicolumn{2}{c}{--} \\",
        r"é & 80\% & {\scriptsize [0\%, 99\%]} \\",
    ]
    assert lines[:2] == [r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}.", "% A note."]


def test_characters_that_pdflatex_lacks_are_found_outside_comments():
    assert find_unsupported_characters(format_latex_table([make_column("é", ["λ学ħ学"])], ["习"])) == "学ħ"


@pytest.mark.system
@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler"
)
def test_latex_table_compiles_and_shows_its_names():
    names = ["[a]", "*b", "(c)", r"\input{d}", "e--f", "50%&#{}<>|", string.punctuation, "αλΩ→ é"]
    scores = make_column("score", ["-1e-05 [-inf, 2e+07]*"] * len(names), is_numeric=True)
    Path("table.tex").write_text(format_latex_table([make_column("name", names), scores], names, "* Note"))
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True, input=b"")
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], check=True, capture_output=True, text=True).stdout
    assert [name for name in names[:6] if name not in text.replace(" ", "")] == []
