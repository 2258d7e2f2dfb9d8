"""Every valid configuration round-trips through the form's text, a run's config and a saved preset."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ConfigDraft
from rltui.config.parsing import MAX_INTEGER, format_setting_value
from rltui.config.validation import build_config, get_setting_declarations
from rltui.errors import InputError

texts = st.text(st.characters(codec="utf-8") | st.sampled_from("\x1b\"'\\\n\r#[](),"), max_size=12)
scalars = st.booleans() | st.integers(-MAX_INTEGER, MAX_INTEGER) | st.floats(allow_nan=False) | texts
structures = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(texts, inner),
    max_leaves=5,
)
kwargs = st.dictionaries(st.sampled_from("ab") | texts, structures, max_size=3)

STRATEGY_OVERRIDES = {
    "env.id": st.sampled_from(["CartPole-v1", "my.module:Env"]),
    "env.kwargs": kwargs,
    "env.wrappers": st.lists(st.fixed_dictionaries({"path": st.just("a:B"), "kwargs": kwargs}), max_size=2),
    "agent.features_extractor_class": st.just("my.module:Encoder"),
    "agent.features_extractor_kwargs": kwargs,
    "run.device": st.sampled_from(["auto", "cpu", "cuda:1"]),
}


def make_value_strategy(info):
    if info.key in STRATEGY_OVERRIDES:
        return STRATEGY_OVERRIDES[info.key]
    lower_bound = info.minimum if info.above is None else info.above
    numbers = st.floats(
        lower_bound, info.maximum, exclude_min=info.above is not None, allow_infinity=False, allow_nan=False
    )
    integers = st.integers(int(lower_bound or 0), int(info.maximum or MAX_INTEGER))
    by_kind = {
        "integer": integers,
        "integer_list": st.lists(integers, max_size=4),
        "layers": st.lists(integers, max_size=4),
        "number": numbers,
        "boolean": st.booleans(),
        "choice": st.sampled_from(info.choices or [""]),
        "schedule": numbers | st.builds("{} to {} over {}%".format, numbers, numbers, st.integers(1, 200)),
    }
    return by_kind[info.kind] | st.none() if info.allows_auto else by_kind[info.kind]


def make_preset_strategy(algorithm):
    settings = get_setting_declarations(algorithm)
    del settings["agent.algorithm"]
    dependency_keys = {f"{info.table}.{info.enabled_if[0]}" for info in settings.values() if info.enabled_if}
    required = {key: make_value_strategy(settings.pop(key)) for key in ["env.id", *sorted(dependency_keys)]}
    optional = {"description": texts, **{key: make_value_strategy(info) for key, info in settings.items()}}
    return st.fixed_dictionaries({"agent.algorithm": st.just(algorithm), **required}, optional=optional)


def has_samples_for_variance(values):
    count_key = "agent.n_episodes" if values["agent.algorithm"] == "reinforce" else "env.n_envs"
    return not values.get("agent.log_gradient_variance") or values.get(count_key, 0) > 1


presets = st.one_of([make_preset_strategy(algorithm) for algorithm in ALGORITHMS]).filter(
    has_samples_for_variance
)


def serialize_config(config):
    """Serialize for comparison: unlike ==, the JSON text distinguishes 1 from 1.0 and True."""
    return json.dumps(config.to_flat_dict(), sort_keys=True)


@given(presets)
def test_formatted_values_round_trip(values):
    config = build_config(values)
    formatted_values = {key: format_setting_value(value) for key, value in config.to_flat_dict().items()}
    assert serialize_config(build_config(formatted_values)) == serialize_config(config)


@given(presets)
def test_run_config_round_trips_through_toml(values):
    config = build_config(values)
    Path("config.toml").write_bytes(config.to_toml().encode())
    assert serialize_config(ConfigDraft.open("config.toml").to_config()) == serialize_config(config)


LAYOUTS = [
    '[env]\nid = "A-v0"\n[agent]\nalgorithm = "a2c"\n',
    '[env.kwargs]\na = 1\n[agent]\nalgorithm = "a2c"\n[env]\nid = "A-v0"\n[env.kwargs.b]\nc = 1',
    '[env]\nid = "A-v0"\nkwargs.a = 1\nkwargs.b.c = 1\nn_envs = 2\n[agent]\nalgorithm = "a2c"\n',
    '[env]\nid = "A-v0"\n[agent]\nalgorithm = "a2c"\n[[env.wrappers]]\npath = "a:B"\n',
    'env.id = "A-v0"\nagent.algorithm = "a2c"\nenv.kwargs.a = 1\nagent.gamma = 0.5\nenv.kwargs.b = 1\n',
    'env = { id = "A-v0", kwargs = { a = 1 } }\nagent = { algorithm = "a2c", gamma = 0.5 }\n',
]


@pytest.mark.parametrize(
    "layout", LAYOUTS, ids=["plain", "scattered", "kwargs", "wrappers", "dotted", "inline"]
)
@given(presets, presets)
def test_saved_preset_loads_as_the_same_config(layout, first, second):
    path = Path("mine.toml").absolute()
    path.write_text(f"# Mine.\n{layout}")
    for values in (first, second):
        draft = ConfigDraft.open(path, values)
        expected = draft.to_config()
        draft.save(path)
        assert serialize_config(ConfigDraft.open(path).to_config()) == serialize_config(expected)
    assert "# Mine.\n" in path.read_text(encoding="utf-8")


@given(presets, presets)
def test_edits_between_write_and_rebase_are_kept(saved_values, later_values):
    draft = ConfigDraft.open("cartpole-a2c", saved_values)
    written = draft.write(Path("mine.toml").absolute())
    for key in saved_values:
        draft.revert(key)
    draft.update(later_values)
    expected = draft.to_config()
    draft.rebase(written)
    assert serialize_config(replace(draft.to_config(), description=expected.description)) == serialize_config(
        expected
    )


@given(
    st.sampled_from([*get_setting_declarations("dqn"), "description", "env.kwargs.a"]), st.text() | structures
)
def test_any_input_raises_input_error_or_is_serializable(key, value):
    with suppress(InputError):
        ConfigDraft.open("cartpole-dqn", {key: value}).to_config().to_toml().encode()
