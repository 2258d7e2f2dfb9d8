import pytest

from rltui.config.agent_settings import AgentSettings
from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ConfigDraft
from rltui.config.fields import describe_settings, setting
from rltui.config.validation import build_config, get_setting_declarations
from rltui.errors import InputError

A2C_VALUES = {"env.id": "CartPole-v1", "agent.algorithm": "a2c"}


def get_problems(values, **options):
    with pytest.raises(InputError) as error_info:
        build_config(values, **options)
    return dict(error_info.value.problems)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_omitted_settings_have_their_declared_defaults(algorithm):
    values = build_config({"env.id": "CartPole-v1", "agent.algorithm": algorithm}).to_flat_dict()
    for key, info in get_setting_declarations(algorithm).items():
        assert info.help
        assert info.required or values[key] == info.parse_value(info.default), key


def test_empty_preset_reports_required_keys():
    assert get_problems({}).keys() == {"env.id", "agent.algorithm"}


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("agent.learing_rate", '[agent] has no setting "learing_rate". Did you mean "learning_rate"?'),
        ("agent.buffer_size", '[agent] has no setting "buffer_size" for a2c. It belongs to dqn, sac or td3.'),
        ("agent.seed", "It belongs under [run]."),
        ("gamma", 'Did you mean "agent.gamma"?'),
        ("hyperparameters", "Settings go under [env], [agent] or [run]."),
        ("env", "write [env] on a line of its own"),
    ],
)
def test_unknown_key_error_suggests_a_correction(key, message):
    assert message in get_problems({**A2C_VALUES, key: 1})[key]


def test_problems_in_file_and_overrides_are_reported_together(write_file):
    path = write_file(
        """
        [env]
        id = "CartPole-v1"
        n_envs = 1.5
        [agent]
        algorithm = "a2c"
        gamma = 0,99
        n_steps = 4
        n_steps = 8
        learing_rate = 0.1
        buffer_size = 100
        [run]
        device = "gpu"
        """
    )
    with pytest.raises(InputError) as error_info:
        ConfigDraft.open(path, {"run.seed": "-1"}).to_config()
    messages = dict(error_info.value.problems)
    assert messages.pop("run.seed").startswith("--set: ")
    assert messages.pop("agent.n_steps") == "mine.toml, line 9: agent.n_steps is given twice."
    assert all(message.startswith("mine.toml: ") for message in messages.values())
    keys = {"env.n_envs", "agent.gamma", "agent.learing_rate", "agent.buffer_size", "run.device"}
    assert messages.keys() == keys


@pytest.mark.parametrize("description", [3, "x" * 2001, "caf\udce9"], ids=["number", "long", "not-utf-8"])
def test_invalid_description_is_rejected(description):
    assert get_problems({**A2C_VALUES, "description": description}).keys() == {"description"}


class CustomSettings(AgentSettings):
    noisy: bool = setting(False, "Adds noise.")
    noise: float = setting(0.1, "Noise scale.", maximum=1, needs=("noisy", True))
    horizon: int | None = setting(None, "Planning horizon.")


CUSTOM_AGENT_VALUES = {"env.id": "CartPole-v1", "agent.algorithm": "my_agent:Mine"}


@pytest.mark.parametrize(
    "plugin", [CustomSettings, describe_settings("agent", CustomSettings)], ids=["class", "declarations"]
)
def test_custom_agent_is_validated_against_its_declarations(plugin):
    messages = get_problems(
        {**CUSTOM_AGENT_VALUES, "agent.noise": 2, "agent.horizn": 1}, plugin_declarations=plugin
    )
    assert "at most 1" in messages["agent.noise"]
    assert 'Did you mean "horizon"?' in messages["agent.horizn"]


def test_plugin_settings_are_preserved_without_declarations():
    validated_values = build_config(
        {**CUSTOM_AGENT_VALUES, "agent.noisy": True}, plugin_declarations=CustomSettings
    ).to_flat_dict()
    assert validated_values["agent.horizon"] is None
    assert build_config(validated_values).to_flat_dict() == validated_values


def test_setting_disabled_by_a_default_is_rejected():
    messages = get_problems({**CUSTOM_AGENT_VALUES, "agent.noise": 0.5}, plugin_declarations=CustomSettings)
    assert messages == {"agent.noise": "agent.noise has no effect unless agent.noisy = true."}
    assert (
        build_config(
            {**CUSTOM_AGENT_VALUES, "agent.noise": 0.5, "agent.noisy": True},
            plugin_declarations=CustomSettings,
        ).agent.noise
        == 0.5
    )
