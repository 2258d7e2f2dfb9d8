"""The rows for the env's arguments, and what happens to them when another env is selected."""

import pytest

from rltui.config.draft import ConfigDraft
from rltui.config.presets import load_preset
from rltui.envs.parameters import EnvParameter, EnvSignature
from rltui.errors import InputProblem
from rltui.tui.form.env_arguments import declare_arguments, format_argument
from rltui.tui.form.model import build_form_model
from rltui.tui.form.state import FormState

SIGNATURE = EnvSignature(
    constructor_name="Maze",
    parameters=[
        EnvParameter(name="slip", default=0.5),
        EnvParameter(name="goal", default={"__tuple__": [3, 3]}, is_container=True),
        EnvParameter(name="is_dark", default=False),
        EnvParameter(name="layout", default="4x4"),
        EnvParameter(name="limit"),
    ],
)
ENV_TOML = '[env]\nkwargs = { slip = 0.25 }\nwrappers = ["a:B"]\naction_mask = true'


@pytest.fixture
def preset_path(write_preset):
    path = write_preset()
    path.write_text(path.read_text().replace("[env]", ENV_TOML) + "target_return = 9\n")
    return path


@pytest.fixture
def state(preset_path):
    state = FormState(ConfigDraft.open(preset_path))
    state.signature = SIGNATURE
    return state


def get_task(state):
    config = state.resolve().to_launch_request().config
    return config.env.kwargs, config.env.wrappers, config.env.action_mask, config.run.target_return


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("slip", "1", {"slip": 1.0}),
        ("slip", "", {}),
        ("slip", "0.5", {"slip": 0.5}),
        ("layout", "4x4", {"slip": 0.25}),
        ("layout", '"a, b"', {"slip": 0.25, "layout": "a, b"}),
        ("goal", "(1, 2)", {"slip": 0.25, "goal": {"__tuple__": [1, 2]}}),
        ("limit", "None", {"slip": 0.25}),
    ],
)
def test_argument_text_sets_or_removes_the_kwarg(state, name, text, expected):
    state.set_text(f"env.kwargs.{name}", text)
    assert repr(get_task(state)[0]) == repr(expected)
    state.revert(f"env.kwargs.{name}")
    assert not state.get_changed_keys()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("goal", "3, 4", "is ambiguous"),
        ("slip", "0.1,0.2", "is ambiguous"),
        ("is_dark", "no", "must be true or false"),
        ("limit", "10,000", "is ambiguous"),
        ("layout", "None", "cannot be None"),
    ],
)
def test_invalid_argument_is_kept_and_reported(state, name, text, message):
    state.set_text(key := f"env.kwargs.{name}", text)
    field = build_form_model(state).fields[key]
    assert field.text == text and field.is_changed and message in field.problem
    assert state.resolve().problems


@pytest.mark.parametrize("value", ["8", "true", "None", "", " a", "a, b", "[x", "it's", 2.0, 10**6, [1, "a"]])
def test_formatted_argument_parses_to_the_same_value(value):
    [info] = declare_arguments(None, {"x": None}).values()
    assert repr(info.parse_value(format_argument(value))) == repr(value)


def test_missing_argument_and_constructor_error_are_shown_at_their_rows(state):
    state.set_text("env.kwargs.limit", "3")
    error = InputProblem("env.kwargs", "Creating Maze failed:\nValueError: goal is a wall")
    assert "is a wall" in build_form_model(state, None, [error]).fields["env.kwargs.goal"].problem
    state.signature = EnvSignature(
        constructor_name="Maze", parameters=[EnvParameter(name="n", is_required=True)]
    )
    fields = build_form_model(state, None, [error]).fields
    assert (fields["env.kwargs.n"].problem, fields["env.id"].problem) == (
        "is required.",
        "Set n under Env arguments.",
    )


def test_argument_of_an_atari_game_keeps_its_preprocessing():
    state = FormState(ConfigDraft.open("cartpole-a2c", {"env.id": "ALE/Pong-v5"}))
    state.signature = SIGNATURE.model_copy(update={"has_atari_preprocessing": True})
    state.set_text("env.kwargs.slip", "0.5")
    assert not state.resolve().config.env.atari_preprocessing
    state.set_text("env.kwargs.slip", "0")
    assert state.resolve().config.env.atari_preprocessing


def test_settings_of_an_env_do_not_follow_to_another_and_return_with_it(state):
    original_task = get_task(state)
    state.set_text("env.kwargs.layout", "8x8, 9x9")
    state.set_text("env.id", "Pendulum-v1")
    assert get_task(state) == ({}, [], None, None)
    assert not state.resolve().grid and not state.get_argument_declarations()
    state.set_text("env.kwargs.g", "9")
    state.revert("env.id")
    assert state.resolve().grid == {"env.kwargs.layout": ["8x8", "9x9"]}
    state.set_text("env.id", "Pendulum-v1")
    assert get_task(state)[0] == {"g": 9}
    state.revert_all()
    assert get_task(state) == original_task and not state.get_changed_keys()


def test_edited_argument_of_a_builtin_preset_does_not_follow_to_another_env():
    state = FormState(ConfigDraft.open("cartpole-a2c", {"env.kwargs.sutton_barto_reward": "true"}))
    state.set_text("env.id", "Pendulum-v1")
    assert state.get_changed_keys() == ["env.id"]


@pytest.mark.usefixtures("mock_env_probes")
async def test_long_list_of_parameters_is_collapsed_when_it_loads(open_app, monkeypatch):
    parameters = [EnvParameter(name=f"weight_{index}") for index in range(12)]
    monkeypatch.setattr("tests.tui.conftest.CARTPOLE_SIGNATURE.parameters", parameters)
    async with open_app(initial_text="▸ Env arguments") as driver:
        await driver.click_text("Env arguments")
        await driver.wait_for_text("weight_11 None")


@pytest.mark.usefixtures("mock_env_probes")
async def test_arguments_are_toggled_added_redacted_and_saved(open_app, write_preset, monkeypatch):
    monkeypatch.setattr("tests.tui.conftest.CARTPOLE_SIGNATURE.accepts_other_arguments", True)
    async with open_app(path := write_preset(), initial_text="sutton_barto_reward false") as driver:
        await driver.click_text("sutton_barto_reward")
        await driver.wait_for_text("sutton_barto_reward true *")
        await driver.click_text("add an argument")
        await driver.wait_for_text("NAME = VALUE")
        await driver.paste_text("api_key = hunter2")
        await driver.press_keys("enter")
        await driver.wait_for_text("api_key [redacted] *")
        await driver.press_keys("s")
        await driver.wait_for_text("Saved")
        await driver.wait_for_text_absent("[redacted] *")
        assert not driver.has_text("hunter2")
    assert load_preset(path).values["env.kwargs"] == {"sutton_barto_reward": True, "api_key": "hunter2"}
