"""Tuples survive parsing, formatting and storage."""

import json
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.config.agent_settings import AgentSettings
from rltui.config.draft import ConfigDraft, build_train_command, parse_overrides
from rltui.config.fields import setting
from rltui.config.parsing import format_setting_value, parse_untyped_value
from rltui.config.tuple_encoding import decode_tuples, tag_tuple_literals
from rltui.config.validation import build_config
from rltui.errors import InputError

PRESET = """\
[agent]
algorithm = "a2c"  # A comment (with, parentheses), and an apostrophe: '
net_arch = (8, 4)
[env]
id = "Grid-v0"
wrappers = [{ path = "a:B", kwargs = { shape = (32, 32) } }]
[env.kwargs]
name = "(1, 2)"
walls = [
    (1, 2),  # Unbalanced :)
    ((3,), [4]),
]
"""


def get_kwargs(draft):
    return decode_tuples(draft.to_config().env.kwargs)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(3, 3)", (3, 3)),
        ("()", ()),
        ("(5,)", (5,)),
        ("(5)", 5),
        ("((1, 2))", (1, 2)),
        ("([1, 2])", [1, 2]),
        ("({ a = 1, b = (2,) })", {"a": 1, "b": (2,)}),
        ('("a,b")', "a,b"),
        (r"""('(', "\")", '''a'(,)''')""", ("(", '")', "a'(,)")),
        ("(a) or b", "(a) or b"),
    ],
)
def test_parentheses_have_their_python_meaning(text, expected):
    assert decode_tuples(parse_untyped_value(text)) == expected


@given(
    st.recursive(
        st.integers(-9, 9),
        lambda items: st.lists(items, max_size=3) | st.lists(items, max_size=3).map(tuple),
    )
)
def test_python_repr_parses_and_formats_unchanged(value):
    parsed = parse_untyped_value(repr(value))
    assert decode_tuples(parsed) == value
    assert format_setting_value(parsed) == repr(value)


@given(st.text("(),#[]\"\\' a\n"), st.text('(),#[]"\\ a'))
def test_strings_and_comments_are_not_rewritten(multiline_text, text):
    document = (
        f"a = {json.dumps(multiline_text)} # {text}\nb = '{text}'\n"
        f"c = '''\n{text}\n'''\nd = \"\"\"\n{json.dumps(multiline_text)[1:-1]}\n\"\"\"\n"
    )
    assert tag_tuple_literals(f"{document}e = ()") == f"{document}e = {{__tuple__ = []}}"


def test_preset_with_tuples_is_saved_as_valid_toml(write_file):
    path = write_file(PRESET)
    draft = ConfigDraft.open(path, {"env.kwargs.goal": "(3, 3)"})
    draft.save(path)
    assert tomllib.loads(path.read_text())["env"]["kwargs"]["goal"] == {"__tuple__": [3, 3]}
    assert "# Unbalanced :)" in path.read_text()
    saved = ConfigDraft.open(path)
    assert get_kwargs(saved) == {"name": "(1, 2)", "walls": [(1, 2), ((3,), [4])], "goal": (3, 3)}
    assert saved.format_value("env.wrappers") == '[{path = "a:B", kwargs = {shape = (32, 32)}}]'
    assert saved.to_config().agent.net_arch == [8, 4]


def test_copied_command_distinguishes_tuple_from_list(write_file):
    path = write_file(PRESET + "goal = [3, 3]")
    arguments = shlex.split(build_train_command(ConfigDraft.open(path, {"env.kwargs.goal": (3, 3)})))
    assert "goal = (3, 3)" in arguments[-1]
    assert get_kwargs(ConfigDraft.open(path, parse_overrides(arguments[-1:])))["goal"] == (3, 3)


def test_syntax_error_after_multiline_tuple_names_original_line(write_file):
    with pytest.raises(InputError, match=r"line 13 is not valid TOML .*: goal = \(3, 3$"):
        ConfigDraft.open(write_file(PRESET + "goal = (3, 3\n"))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("env.kwargs", (1, 2), r"env.kwargs = \(1, 2\): must be a table"),
        ("env.wrappers", '[{ path = "a:B", kwargs = (1, 2) }]', "must be a list of"),
        ("env.kwargs.goal", "(3, 3", "must be written as in TOML"),
        ("env.kwargs.goal", "[1(2)]", "must be written as in TOML"),
        ("env.kwargs.goal", "{ __tuple__ = 3 }", "reserved key"),
        ("env.kwargs.start.row", "1", "is not a table"),
        ("env.kwargs.goal", np.ones(2), r"array\.tolist\(\)"),
    ],
)
def test_invalid_value_is_rejected(key, value, message):
    with pytest.raises(InputError, match=message):
        ConfigDraft.open("cartpole-a2c", {"env.kwargs": {"start": (0, 0)}, key: value}).to_config()


def test_numpy_scalars_and_tuple_of_wrappers_are_accepted():
    overrides = {"env.kwargs.goal": (np.int8(1), np.float32(0.5), np.True_), "env.wrappers": ("a:B",)}
    draft = ConfigDraft.open("cartpole-a2c", overrides)
    assert repr(get_kwargs(draft)) == "{'goal': (1, 0.5, True)}"
    assert draft.to_config().env.wrappers == [{"path": "a:B"}]


@pytest.mark.parametrize("value", [(0.5, 0.75), [0.5, 0.75], "(0.5, 0.75)"])
def test_plugin_setting_accepts_tuple(value):
    class Settings(AgentSettings):
        betas: tuple[float, float] = setting((0.9, 0.99), "Adam's betas.")

    values = {"env.id": "A-v0", "agent.algorithm": "a:B", "agent.betas": value}
    Path("config.toml").write_text(build_config(values).to_toml())
    assert "__tuple__" not in Path("config.toml").read_text()
    for source in (values, ConfigDraft.open("config.toml").get_values()):
        assert build_config(source, plugin_declarations=Settings).agent.betas == (0.5, 0.75)
