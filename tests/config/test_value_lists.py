import pytest

from rltui.config.validation import get_setting_declarations
from rltui.config.value_lists import parse_values

DECLARATIONS = get_setting_declarations("a2c")


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("agent.gamma", " 0.9,  0.99 ", [0.9, 0.99]),
        ("run.total_steps", "50k, 100_000", [50_000, 100_000]),
        ("agent.learning_rate", "1e-3, 1e-2 to 0 over 50%", [0.001, "0.01 to 0 over 50%"]),
        ("run.target_return", "auto, -5", [None, -5]),
        ("agent.normalize_advantage", "true, false", [True, False]),
        ("agent.activation_fn", "ReLU, tanh", ["relu", "tanh"]),
        ("agent.net_arch", "64, 32", [[64, 32]]),
        ("agent.net_arch", "[64, 32]", [[64, 32]]),
        ("agent.net_arch", "[64],(8, 8), { pi = [1], vf = [2] }", [[64], [8, 8], {"pi": [1], "vf": [2]}]),
        ("env.wrappers", '[], ["a:B", "c:D, ]"]', [[], ["a:B", "c:D, ]"]]),
    ],
)
def test_text_is_split_into_grid_values(key, text, expected):
    assert parse_values(DECLARATIONS[key], text) == expected


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("agent.gamma", "0,99", "ambiguous"),
        ("agent.gamma", "0.9,0.99", "ambiguous"),
        ("run.total_steps", "100,000", "ambiguous"),
        ("run.total_steps", "1,000, 2,000", "value 1 has a comma"),
        ("run.total_steps", "1, 050", "comma inside a number"),
        ("agent.gamma", "0.9,", "both sides"),
        ("agent.gamma", "0.9, 1.5", "value 2 must be at least 0 and at most 1"),
        ("agent.gamma", "0.9, 0.5, 9e-1", "values 1 and 3 of the grid are equal"),
        ("agent.net_arch", "[8], 64, 32", "brackets around each"),
        ("agent.n_steps", ", ".join(map(str, range(1, 102))), "limit is 100"),
    ],
)
def test_ambiguous_or_invalid_grid_is_rejected(key, text, message):
    with pytest.raises(ValueError, match=message):
        parse_values(DECLARATIONS[key], text)
