import math
import random
import textwrap
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml

from rltui.agents.networks import CNN_LEARNING_RATE_SCALE
from rltui.config.draft import ConfigDraft
from rltui.config.zoo.defaults import ZOO_ALGORITHMS
from rltui.config.zoo.entries import ZooFile
from rltui.config.zoo.equivalents import KEY_EQUIVALENTS
from rltui.config.zoo.importer import import_entry
from rltui.envs.factory import EnvFactory
from rltui.envs.info import IMAGE_FEATURE_COUNT
from rltui.errors import InputError

ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
ENTRIES = """
default: &base {n_timesteps: 100, policy: MlpPolicy, gamma: 0.5}
atari: {n_timesteps: 200, policy: CnnPolicy}
Maze-v2: {<<: *base, n_timesteps: 300}
Maze-v10: {<<: *base, n_timesteps: 400}
"""


def import_text(text, algorithm="ppo", env_id=None, entry_name=None):
    path = Path(f"{algorithm}.yml")
    path.write_text(text)
    return import_entry(ZooFile.load(path), env_id, entry_name=entry_name)


def import_lines(lines="", algorithm="ppo", env_id="CartPole-v1"):
    """Return the settings by dotted key, and the listed keys, of an entry with `lines`."""
    imported = import_text(
        f"{env_id}:\n  n_timesteps: !!float 1e5\n{textwrap.indent(lines, '  ')}", algorithm
    )
    return imported.draft.to_config().to_flat_dict(), {note.key for note in imported.notes}


def assert_settings(values, table, **expected):
    assert {name: values[f"{table}.{name}"] for name in expected} == expected


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        ("a2c", {"critic_learning_rate": 7e-4, "n_steps": 5, "optimizer": "rmsprop", "ent_coef": 0}),
        ("ppo", {"critic_learning_rate": 3e-4, "n_steps": 2048, "activation_fn": "tanh", "log_std_init": 0}),
        ("dqn", {"target_network": "periodic", "double_q": False, "n_steps": 1, "train_freq": 4}),
        ("sac", {"net_arch": [256, 256], "policy_delay": 1, "critic_layer_norm": False, "ent_coef": None}),
        ("td3", {"net_arch": [400, 300], "action_noise_std": 0, "tau": 0.005, "gradient_steps": 1}),
    ],
)
def test_omitted_keys_take_the_defaults_of_stable_baselines3(algorithm, expected):
    values, listed_keys = import_lines(algorithm=algorithm)
    assert_settings(values, "agent", normalize_observations=False, reward_scale=1, gamma=0.99, **expected)
    assert (values["env.n_envs"], values["run.total_steps"], listed_keys) == (1, 100_000, set())


@pytest.mark.parametrize("algorithm", ZOO_ALGORITHMS)
def test_only_on_policy_networks_are_orthogonal_by_default(algorithm):
    values, _ = import_lines(algorithm=algorithm)
    assert values["agent.ortho_init"] == (algorithm in ("a2c", "ppo", "ppo_lstm"))


@pytest.mark.parametrize("algorithm", ZOO_ALGORITHMS)
def test_no_hyperparameter_is_left_to_a_default_of_rltui(algorithm):
    draft = import_text(ENTRIES, algorithm, "Maze-v2").draft
    applicable = {info.name for info in draft.get_applicable_settings() if info.table == "agent"}
    written = {key.removeprefix("agent.") for key in draft.preset.values}
    # Features that Stable-Baselines3 lacks or that are off by default in both.
    optional = {"discount_gradient", "lookahead", "lstm_hidden_size", "epsilon", "train_freq_unit"}
    optional |= {"log_gradient_variance"}
    assert applicable - written - optional == {"features_extractor_class", "features_extractor_kwargs"}


def test_schedules_and_exponents_without_a_dot_are_converted():
    values, _ = import_lines("learning_rate: lin_1e-3\nclip_range: lin_0.2\nent_coef: 1e-2")
    schedules = {
        "learning_rate": "0.001 to 0",
        "critic_learning_rate": "0.001 to 0",
        "clip_range": "0.2 to 0",
    }
    assert_settings(values, "agent", ent_coef=0.01, **schedules)


@pytest.mark.parametrize(
    ("value", "is_normalized", "reward_scale", "expected_keys"),
    [
        ("true", True, None, {"normalize"}),
        ("false", False, 1, set()),
        ("\"{'norm_obs': True, 'norm_reward': False}\"", True, 1, set()),
        ("dict(norm_obs=False)", False, None, {"normalize"}),
        ("{norm_reward: false, clip_obs: 5}", True, 1, {"normalize.clip_obs"}),
    ],
)
def test_normalize_sets_observations_and_rewards(value, is_normalized, reward_scale, expected_keys):
    values, listed_keys = import_lines(f"normalize: {value}")
    assert_settings(values, "agent", normalize_observations=is_normalized, reward_scale=reward_scale)
    assert listed_keys == expected_keys


@pytest.mark.parametrize(
    ("algorithm", "lines", "expected", "expected_keys"),
    [
        ("dqn", "n_envs: 4\ntrain_freq: 8\ngradient_steps: -1", {"gradient_steps": 32}, set()),
        ("dqn", "n_envs: 4\ntarget_update_interval: 10", {"target_update_interval": 8}, set()),
        ("dqn", "train_freq: [2, episode]", {"train_freq": 2, "train_freq_unit": "episode"}, set()),
        ("dqn", "tau: 0.1\ntarget_update_interval: 4", {"target_network": "polyak", "tau": 0.1}, set()),
        ("dqn", "tau: 0.19\ntarget_update_interval: 8", {"tau": 0.1}, {"tau"}),
        ("sac", "target_update_interval: 2", {"tau": 0.005}, set()),
        (
            "sac",
            "tau: 0.19\ngradient_steps: 4\ntarget_update_interval: 2",
            {"tau": 0.1},
            {"target_update_interval"},
        ),
        ("sac", "ent_coef: auto_0.1", {"ent_coef": None}, {"ent_coef"}),
        ("sac", "noise_type: normal\nnoise_std: 0.1", {}, {"noise_type", "noise_std"}),
        ("td3", "train_freq: [1, episode]\ngradient_steps: -1", {"gradient_steps": 1}, {"train_freq"}),
        ("td3", "noise_type: normal\nnoise_std: 0.1", {"action_noise_std": 0.1}, set()),
        ("a2c", "use_rms_prop: false", {"optimizer": "adam"}, set()),
        ("ppo", "use_sde: false\nclip_range_vf: null\ntarget_kl: null", {"target_kl": 0}, set()),
        ("ppo", "clip_range_vf: 0.2\ntau: 1\nfoo: 1", {}, {"clip_range_vf", "tau", "foo"}),
        ("ppo", "gamma: 0.1\ngamma: 0.2", {"gamma": 0.2}, {"gamma"}),
        ("ppo", "policy: MlpLstmPolicy", {"lstm_hidden_size": 256}, {"policy_kwargs.enable_critic_lstm"}),
        ("ppo", "gamma:", {"gamma": 0.99}, {"gamma"}),
        ("ppo", "policy: MultiInputPolicy", {}, {"policy"}),
        ("ppo", "policy: mine.Policy", {}, {"policy"}),
        (
            "ppo",
            "use_sde: true\npolicy_kwargs: dict(log_std_init=-3)",
            {"log_std_init": 0},
            {"use_sde", "policy_kwargs.log_std_init"},
        ),
    ],
)
def test_arguments_keep_their_meaning_or_are_listed(algorithm, lines, expected, expected_keys):
    values, listed_keys = import_lines(lines, algorithm)
    assert_settings(values, "agent", **expected)
    assert listed_keys == expected_keys


@pytest.mark.parametrize("algorithm", ["a2c", "ppo"])
def test_report_lists_the_output_initialization_and_adam_epsilon(algorithm):
    report = import_text(ENTRIES, algorithm, "Maze-v2").report
    assert {"- The output layers start at zero.", "- Adam's ε is 1e-8, not 1e-5."} <= set(report)


def test_run_arguments_become_run_settings():
    values, _ = import_lines("seed: 7\ndevice: cpu\ntensorboard_log: logs")
    assert_settings(values, "run", seed=7, device="cpu", tensorboard=True, eval_interval=25_000)


def test_ornstein_uhlenbeck_noise_keeps_its_long_run_std():
    values, _ = import_lines("noise_type: ornstein-uhlenbeck\nnoise_std: 0.5", "td3")
    variance = 0.0
    for _ in range(10_000):
        variance = (1 - 0.15 * 0.01) ** 2 * variance + 0.5**2 * 0.01
    assert values["agent.action_noise_std"] == pytest.approx(math.sqrt(variance), rel=1e-3)
    assert values["agent.noise_correlation"] == pytest.approx(0.9985)


@pytest.mark.parametrize(
    ("value", "expected", "expected_names"),
    [
        ('"dict(net_arch=[8] * 3, log_std_init=-2)"', {"net_arch": [8, 8, 8], "log_std_init": -2}, []),
        ('"dict(activation_fn=th.nn.LeakyReLU,\n  )"', {"activation_fn": "leaky_relu"}, []),
        ("{net_arch: {vf: [8]}}", {"net_arch": {"pi": [], "vf": [8]}}, []),
        ('"dict(net_arch=[4, dict(pi=[8])])"', {"net_arch": {"pi": [4, 8], "vf": [4]}}, ["net_arch"]),
        ("dict(ortho_init=False)", {"ortho_init": False}, []),
        ("dict(activation_fn=nn.SELU)", {"activation_fn": "tanh"}, ["activation_fn"]),
        ("dict(optimizer_class=optim.AdamW)", {"optimizer": "adam"}, ["optimizer_class"]),
        ("dict(optimizer_class=RMSpropTFLike)", {"optimizer": "rmsprop"}, ["optimizer_class"]),
        ("dict(net_arch=[2**9**9**9])", {"net_arch": [64, 64]}, ["net_arch"]),
        (
            "dict(features_extractor_class=Net)",
            {"features_extractor_class": ""},
            ["features_extractor_class"],
        ),
        (
            '"dict(features_extractor_class=a.b.Net, features_extractor_kwargs=dict(size=3, act=nn.ELU))"',
            {"features_extractor_class": "a.b:Net", "features_extractor_kwargs": {"size": 3}},
            ["features_extractor_kwargs.act"],
        ),
    ],
)
def test_policy_kwargs_are_parsed(value, expected, expected_names):
    values, listed_keys = import_lines(f"policy_kwargs: {value}")
    assert_settings(values, "agent", **expected)
    assert listed_keys == {f"policy_kwargs.{name}" for name in expected_names}


@pytest.mark.parametrize(
    "line",
    [
        "policy_kwargs: dict(net_arch=open('marker', 'w'))",
        "policy_kwargs: open('marker', 'w')",
        "normalize: open('marker', 'w')",
        "gamma: !!python/object/apply:builtins.open [marker, w]",
    ],
)
def test_code_is_never_run(line):
    with suppress(InputError):
        assert import_lines(line)[1]
    assert not Path("marker").exists()


def test_cnn_learns_at_the_rate_of_the_entry():
    values, _ = import_lines("policy: CnnPolicy\nlearning_rate: 1e-4")
    assert values["agent.learning_rate"] * CNN_LEARNING_RATE_SCALE == pytest.approx(1e-4)
    assert_settings(values, "agent", critic_learning_rate=1e-4, net_arch=[])


def test_smaller_cnn_is_listed():
    [note] = [note for note in import_text(ENTRIES, env_id="ALE/Pong-v5").notes if note.key == "policy"]
    assert f"{IMAGE_FEATURE_COUNT} features" in note.advice


def test_wrappers_and_frame_stack_give_a_working_env():
    lines = """
      env_kwargs: {sutton_barto_reward: true}
      frame_stack: 3
      env_wrapper:
        - gymnasium.wrappers.time_limit.TimeLimit: {max_episode_steps: 4}
        - rl_zoo3.wrappers.FrameSkip: {skip: 2}
    """
    imported = import_text(f"CartPoleNoVel-v1:\n      n_timesteps: 9{lines}")
    env = EnvFactory(imported.draft.to_config().env).make()
    observation, _ = env.reset(seed=0)
    np.testing.assert_array_equal(observation, np.float32([[0, 0], [0, 0], env.unwrapped.state[::2]]))
    assert [env.step(0)[1:4] for _ in range(2)] == [(0, False, False), (0, False, True)]
    assert imported.notes == []


def test_atari_wrapper_becomes_the_builtin_preprocessing():
    wrapper = f"{{{ATARI_WRAPPER}: {{screen_size: 42, terminal_on_life_loss: false}}}}"
    text = f"atari: {{n_timesteps: 9, frame_stack: 2, env_wrapper: [{wrapper}]}}"
    imported = import_text(text, env_id="PongNoFrameskip-v4")
    env = EnvFactory(imported.draft.to_config().env).make()
    assert (env.observation_space.shape, env.spec.kwargs["repeat_action_probability"]) == ((2, 42, 42), 0)
    assert [note.key for note in imported.notes] == ["AtariWrapper.terminal_on_life_loss"]


@pytest.mark.parametrize(
    ("env_id", "entry_name", "expected"),
    [
        ("Maze-v2", None, ("Maze-v2", 300, 0.5)),
        ("maze", None, ("Maze-v10", 400, 0.5)),
        ("mine:Maze-v2", None, ("mine:Maze-v2", 300, 0.5)),
        ("Other-v0", None, ("Other-v0", 100, 0.5)),
        ("ALE/Pong-v5", None, ("ALE/Pong-v5", 200, 0.99)),
        ("AirRaid-v4", None, ("AirRaid-v4", 200, 0.99)),
        ("Maze-v3", "Maze-v2", ("Maze-v3", 300, 0.5)),
        (None, "Maze-v2", ("Maze-v2", 300, 0.5)),
    ],
)
def test_env_selects_its_entry(env_id, entry_name, expected):
    config = import_text(ENTRIES, "ppo", env_id, entry_name).draft.to_config()
    assert (config.env.id, config.run.total_steps, config.agent.gamma) == expected


def test_fallback_to_the_default_entry_names_a_similar_one():
    assert 'Did you mean "Maze-v2"' in import_text(ENTRIES, env_id="Maze-v3").report[1]


def test_unindented_key_is_listed():
    assert [note.key for note in import_text("A-v0:\n  n_timesteps: 9\ngamma: 0.5").notes] == ["gamma"]


def test_config_of_a_trained_zoo_agent_is_imported():
    text = """
      !!python/object/apply:collections.OrderedDict
      - - [n_timesteps, 500.0]
        - [train_freq, !!python/tuple [2, step]]
        - [policy_kwargs, {activation_fn: !!python/name:torch.nn.modules.activation.ELU ''}]
    """
    config = import_text(text, "dqn", "CartPole-v1").draft.to_config()
    assert (config.run.total_steps, config.agent.train_freq, config.agent.activation_fn) == (500, 2, "elu")


ALIAS_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{level}: &a{level} {{<<: [{', '.join([f'*a{level - 1}'] * 9)}]}}\n" for level in range(1, 7)
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "not an RL Zoo file"),
        ("- 1", "not an RL Zoo file"),
        ("A-v0:\n\tgamma: 1", "line 2 is not valid YAML"),
        ("A-v0:\n  gamma: !!float x", "line 2 is not valid YAML"),
        ("A-v0: \x00", "not valid YAML"),
        (ENTRIES, "Choose an env with --env"),
        ("A-v0: {gamma: 2}", "entry A-v0: gamma: 2: must be at least 0 and at most 1"),
        ("A-v0: {policy_kwargs: 'dict('}", "not a Python expression"),
        ("A-v0: {env_wrapper: [{a.B: null, size: 1}]}", "indented below it"),
        (f"A-v9: {{env_wrapper: {ATARI_WRAPPER}}}", "needs an id such as"),
        pytest.param(ALIAS_BOMB, "limit of 100,000 values", id="aliases"),
        pytest.param(f"a: &a {'x' * 2000}\nb: [{'*a, ' * 600}]", "1,000,000 characters", id="long aliases"),
        pytest.param("a: &a [*a]", "nested deeper", id="cycle"),
        pytest.param("[" * 900, "nested deeper", id="depth"),
        pytest.param(f"a: 0x{'f' * 5000}", "more than 3,000 characters", id="scalar"),
        pytest.param("#" * 1_000_001, "limit of 1 MB", id="file size"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(text, expected):
    with pytest.raises(InputError) as error:
        import_text(text)
    assert expected in str(error.value)


def test_listed_keys_are_comments_without_control_characters_or_credentials():
    text = 'A-v0: {"x\\n[run]\\e[2J": "\\ud800", callback: [{a.B: {api_key: hunter2}}]}'
    import_text(text).draft.save(Path("saved.toml"))
    saved_text = Path("saved.toml").read_text()
    assert r"# - x [run]\x1b[2J: \ud800." in saved_text and "# - callback" in saved_text
    assert "hunter2" not in saved_text
    ConfigDraft.open("saved.toml").to_config()


def test_random_entries_are_rejected_or_import_with_every_unknown_key_listed():
    rng = random.Random(0)
    scalars = [
        None,
        True,
        -1,
        0,
        1,
        4,
        0.5,
        1e300,
        math.nan,
        "",
        "auto",
        "lin_1",
        "a.B",
        "dict(a=b)",
        "normal",
    ]
    values = [*scalars, [], [1, "episode"], [[]], {}, {1: 2}, {"pi": 1}, [{"a.B": {1: None}}], [1, {"pi": 1}]]
    shared_names = ["n_envs", "seed", "net_arch", "features_extractor_class", "features_extractor_kwargs"]
    imported_count = 0
    for _ in range(300):
        algorithm = rng.choice(list(ZOO_ALGORITHMS))
        names = [*KEY_EQUIVALENTS, *ZOO_ALGORITHMS[algorithm].arguments, *shared_names]
        entry, policy_kwargs = ({name: rng.choice(values) for name in rng.sample(names, 3)} for _ in range(2))
        entry = {"policy_kwargs": policy_kwargs, "unknown": 1} | entry
        with suppress(InputError):
            imported = import_text(yaml.safe_dump({"A-v0": entry}), algorithm)
            imported_count += 1
            assert "# - unknown: 1." in imported.draft.preset.text
    assert imported_count > 100
