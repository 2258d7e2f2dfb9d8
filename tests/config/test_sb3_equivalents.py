from pathlib import Path

import pytest

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ConfigDraft
from rltui.config.validation import build_config, get_setting_declarations
from rltui.config.zoo.equivalents import KEY_EQUIVALENTS
from rltui.errors import InputError

DECLARATIONS = {
    key: info for algorithm in ALGORITHMS for key, info in get_setting_declarations(algorithm).items()
}


def get_error_message(key, value, algorithm="ppo"):
    with pytest.raises(InputError) as error:
        build_config({"env.id": "Pendulum-v1", "agent.algorithm": algorithm, key: value})
    return str(error.value)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("agent.n_timesteps", 20_000, "Its equivalent is run.total_steps."),
        ("n_timesteps", 20_000, "Its equivalent is run.total_steps."),
        ("agent.n_timestep", 20_000, "Its equivalent is run.total_steps."),
        ("agent.normalize", True, "Its equivalent is agent.normalize_observations."),
        ("agent.normalize_images", False, "no equivalent"),
        ("agent.clip_range_vf", 0.2, "no equivalent"),
        ("agent.policy_kwargs.net_arch", "[8]", "Write net_arch"),
        ("agent.policy_kwargs.normalize_images", "false", "no equivalent"),
        ("agent.learning_rate", "lin_0.001", 'Its equivalent is "0.001 to 0"'),
        ("agent.clip_range", "'lin_0.2'", 'Its equivalent is "0.2 to 0"'),
        ("agent.activation_fn", "nn.LeakyReLU", 'Its equivalent is "leaky_relu"'),
        ("agent.activation_fn", "SELU", "no equivalent"),
        ("agent.optimizer", "AdamW", "no equivalent"),
        ("agent.target_kl", "None", "Its equivalent is 0"),
        ("agent.net_arch", "dict(pi=[8], vf=[8])", "{ pi = [64], vf = [256, 256] }"),
        ("agent.algorithm", "trpo", "rltui has no TRPO"),
        ("agent.algorithm", "QR-DQN", "rltui has no QR-DQN"),
        ("agent.algorithm", "RecurrentPPO", "agent.lstm_hidden_size"),
    ],
)
def test_foreign_key_or_value_gets_its_equivalent_and_no_similar_name(key, value, expected):
    message = get_error_message(key, value)
    assert expected in message and "Did you mean" not in message


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("agent.gradient_steps", -1, "agent.train_freq times env.n_envs"),
        ("agent.train_freq", [1, "episode"], "agent.train_freq_unit"),
        ("agent.ent_coef", "auto_0.1", "no equivalent"),
    ],
)
def test_off_policy_notation_is_explained(key, value, expected):
    assert expected in get_error_message(key, value, "sac")


def test_every_foreign_key_is_explained_in_every_table():
    for name, equivalent in KEY_EQUIVALENTS.items():
        for table in ("", "env.", "agent.", "run."):
            assert get_error_message(table + name, 1, "td3").endswith(equivalent.text)


def test_equivalents_name_existing_settings_and_shadow_none():
    settings = {equivalent.setting for equivalent in KEY_EQUIVALENTS.values() if "." in equivalent.setting}
    assert settings - DECLARATIONS.keys() == set()
    assert KEY_EQUIVALENTS.keys() & {info.name for info in DECLARATIONS.values()} == set()


@pytest.mark.parametrize("name", ["normalize_advantages", "n_step", "cliprange", "optimiser"])
def test_misspelled_setting_is_not_taken_for_a_foreign_key(name):
    assert "Did you mean" in get_error_message(f"agent.{name}", 1)


def test_zoo_file_given_as_a_preset_points_to_the_import_command():
    Path("ppo.yml").write_text("CartPole-v1:\n  n_steps: 32\n")
    with pytest.raises(InputError, match=r"rltui import ppo\.yml --env ID"):
        ConfigDraft.open("ppo.yml")
