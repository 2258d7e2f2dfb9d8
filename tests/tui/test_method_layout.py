import re

from hypothesis import given, settings
from hypothesis import strategies as st

from rltui.config.algorithms import ALGORITHMS
from rltui.methods.listing import read_listing
from rltui.methods.rules import build_rule
from rltui.tui.method.rule_layout import MIN_TABLE_WIDTH, Rule, lay_out_rule
from rltui.tui.method.source_layout import highlight_definition, wrap_block
from tests.support.rules import get_declarations, list_candidate_texts, list_formulas, make_values


def remove_spaces(text):
    return re.sub(r"[\s▸]", "", text)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(ALGORITHMS)), st.integers(16, 220), st.booleans(), st.data())
def test_any_texts_give_complete_rule_within_width(algorithm, width, supports_unicode, data):
    strategies = {
        name: st.sampled_from([*list_candidate_texts(info), "0.9, 0.99", "1 to 0", "[b]\x1b"]) | st.text()
        for name, info in get_declarations(algorithm).items()
    }
    values = make_values(algorithm, **data.draw(st.fixed_dictionaries({}, optional=strategies)))
    steps = build_rule(algorithm, values)
    marked_setting = data.draw(st.sampled_from([name for step in steps for name in step.settings]))
    layout = lay_out_rule(
        Rule("Summary.", steps, values), marked_setting, width, supports_unicode=supports_unicode
    )
    text = "".join(line.plain for line in layout.lines)
    assert max(line.cell_length for line in layout.lines) <= width
    assert "\x1b" not in text
    assert "▸" in layout.lines[layout.marked_range.start].plain
    if supports_unicode and width < MIN_TABLE_WIDTH:
        assert all(remove_spaces(formula) in remove_spaces(text) for formula in list_formulas(steps))


def test_wrapped_source_keeps_text_and_line_numbers(tmp_path):
    lines = [
        "@decorate",
        "class Mine:",
        "    text = '[red]\x1b[2J\u2028\f'",
        "",
        f"    label = '{'漢字' * 30}' + call(first_argument, second_argument).attribute",
    ]
    (tmp_path / "mine.py").write_text("\n".join(["import os", *lines]))
    [definition] = read_listing("mine:Mine", [], [tmp_path]).definitions
    expected = [remove_spaces(line.replace("\x1b", r"\x1b").replace("\f", r"\x0c")) for line in lines]
    class_line = highlight_definition(definition, supports_unicode=True).lines[1]
    assert (0, len("class"), "$text-primary") in class_line.spans
    for width in range(10, 120, 7):
        rows = wrap_block(highlight_definition(definition, supports_unicode=True), width)
        texts = [
            "".join(row.code.plain for row in rows if row.line_number == number) for number in range(2, 7)
        ]
        assert list(map(remove_spaces, texts)) == expected
        assert max(row.code.cell_length for row in rows) <= width
