"""The benchmark cases, each with the settings of every tool."""

from dataclasses import dataclass

import gymnasium as gym
import tomlkit

from rltui.config.presets import BUILTIN_PRESETS_DIRECTORY, find_toml_files, load_preset

# The quickest to solve come first.
ENV_ORDER = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "LunarLander-v3")
MUJOCO_ENVS = ("HalfCheetah-v5", "Hopper-v5")
TWIN_CRITIC_ALGORITHMS = ("sac", "td3")
FRAMES_ENV_ID = "benchmarks.peers.frames:Frames-v0"
# The output size of rltui's CNN. SB3's default is 512.
CNN_FEATURE_COUNT = 256
LSTM_HIDDEN_SIZE = 64

# The values of configs/gymnax/ in rejax's repository, which its package leaves out. It has no A2C.
_REJAX_PPO = {
    "agent_kwargs": {"activation": "tanh"},
    **{"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5, "learning_rate": 7.5e-4},
    **{"max_grad_norm": 0.5, "total_timesteps": 100_000},
}
_REJAX_DQN = {
    "agent": "DuelingQNetwork",
    "agent_kwargs": {"activation": "swish"},
    **{"num_envs": 10, "batch_size": 100, "num_epochs": 5, "learning_rate": 1e-3, "max_grad_norm": 10},
    **{"exploration_fraction": 0.5, "total_timesteps": 100_000},
}
REJAX_SETTINGS = {
    ("CartPole-v1", "ppo"): _REJAX_PPO,
    ("Acrobot-v1", "ppo"): _REJAX_PPO | {"normalize_observations": True},
    ("CartPole-v1", "dqn"): _REJAX_DQN | {"buffer_size": 50_000, "fill_buffer": 5000, "polyak": 0.98},
    # These settings date from when a periodic update was a full copy, which now requires polyak = 0.
    ("Acrobot-v1", "dqn"): _REJAX_DQN
    | {"buffer_size": 10_000, "fill_buffer": 1000, "target_update_freq": 200, "polyak": 0.0},
}


@dataclass(frozen=True)
class Case:
    name: str
    # By tool, the job that is passed to its process.
    jobs: dict[str, dict]


def build_solve_cases(zoo: dict, cap: float) -> list[Case]:
    """The built-in presets whose env and algorithm RL Zoo has tuned."""
    cases = []
    for name, path in find_toml_files(BUILTIN_PRESETS_DIRECTORY).items():
        preset = load_preset(path)
        env, algorithm = preset.values["env.id"], preset.values["agent.algorithm"]
        # RL Zoo has settings for the previous version of the MuJoCo envs.
        is_mujoco = env in MUJOCO_ENVS
        zoo_settings = zoo.get(algorithm, {}).get(env.replace("-v5", "-v4") if is_mujoco else env)
        if not zoo_settings or "env.wrappers" in preset.values:
            continue
        target = float(preset.values.get("run.target_return", gym.spec(env).reward_threshold))
        settings = {
            "rltui": preset.text,
            "sb3": zoo_settings,
            "sbx": zoo_settings if algorithm in TWIN_CRITIC_ALGORITHMS or is_mujoco else None,
            "rejax": REJAX_SETTINGS.get((env, algorithm)),
        }
        task = {"task": "solve", "env": env, "algorithm": algorithm, "target": target, "cap": cap}
        cases.append(
            Case(
                name,
                {
                    tool: {**task, "settings": tool_settings}
                    for tool, tool_settings in settings.items()
                    if tool_settings
                },
            )
        )
    order = [*ENV_ORDER, *(case.jobs["sb3"]["env"] for case in cases)]
    return sorted(cases, key=lambda case: (order.index(case.jobs["sb3"]["env"]), case.name.endswith("dqn")))


# By algorithm: the env count, the steps per env between updates, and the settings with the same name in all
# tools.
_MLP_BATCH_SETTINGS = {
    "dqn": (8, 1, {"batch_size": 64}),
    "a2c": (8, 5, {}),
    "ppo": (8, 32, {"n_epochs": 20, "batch_size": 256}),
    "sac": (1, 1, {"batch_size": 256}),
    "td3": (1, 1, {"batch_size": 256}),
}
_CNN_BATCH_SETTINGS = {
    "dqn": (1, 4, {"batch_size": 32}),
    "a2c": (16, 5, {}),
    "ppo": (8, 128, {"n_epochs": 4, "batch_size": 256}),
}
# The network's name, env, layer sizes and batch settings, and update counts that take SB3 a few seconds.
_NETWORKS = (
    ("64x64", "CartPole-v1", [64, 64], _MLP_BATCH_SETTINGS, {"dqn": 3000, "a2c": 1200, "ppo": 80}),
    ("256x256", "CartPole-v1", [256, 256], _MLP_BATCH_SETTINGS, {"dqn": 2000, "a2c": 800, "ppo": 32}),
    ("64x64", "Pendulum-v1", [64, 64], _MLP_BATCH_SETTINGS, {"sac": 3000, "td3": 3000}),
    ("256x256", "Pendulum-v1", [256, 256], _MLP_BATCH_SETTINGS, {"sac": 500, "td3": 500}),
    ("lstm", "CartPole-v1", [64], _MLP_BATCH_SETTINGS, {"ppo": 12}),
    ("cnn", FRAMES_ENV_ID, [], _CNN_BATCH_SETTINGS, {"dqn": 100, "a2c": 32, "ppo": 1}),
)


def build_speed_cases(step_fraction: float) -> list[Case]:
    """`step_fraction` scales the number of updates."""
    return [
        _build_equal_work_case(
            f"{algorithm}-{name}",
            env,
            algorithm,
            layers,
            *batches[algorithm],
            _scale_update_count(count, step_fraction),
        )
        for name, env, layers, batches, updates in _NETWORKS
        for algorithm, count in updates.items()
    ]


def build_long_cases(step_fraction: float) -> list[Case]:
    """The 64x64 cases that SBX supports, for about a minute of the faster peer, to amortize compilation."""
    return [
        _build_equal_work_case(
            f"{algorithm}-64x64-long",
            "CartPole-v1",
            algorithm,
            [64, 64],
            *_MLP_BATCH_SETTINGS[algorithm],
            _scale_update_count(count, step_fraction),
        )
        for algorithm, count in {"dqn": 30_000, "ppo": 900}.items()
    ]


def build_gpu_cases(step_fraction: float) -> list[Case]:
    """The CNN, for long enough that loading cuDNN is a small part of either tool's time."""
    return [
        _build_equal_work_case(
            f"{algorithm}-cnn",
            FRAMES_ENV_ID,
            algorithm,
            [],
            *_CNN_BATCH_SETTINGS[algorithm],
            _scale_update_count(count, step_fraction),
        )
        for algorithm, count in {"dqn": 2000, "a2c": 800, "ppo": 32}.items()
    ]


def build_sustained_cases(step_fraction: float) -> list[Case]:
    """rejax's A2C is its PPO with one epoch of one minibatch: as it ships, and without its shuffle."""
    n_envs, n_steps = 256, 16
    steps = n_envs * n_steps * _scale_update_count(500, step_fraction)
    task = {"task": "speed", "env": "CartPole-v1"}
    agent = {"algorithm": "a2c", "n_steps": n_steps, "net_arch": [64, 64], "activation_fn": "relu"}
    rltui_settings = _format_preset({"id": task["env"], "n_envs": n_envs, "backend": "native"}, agent, steps)
    peer_settings = {"num_envs": n_envs, "num_steps": n_steps, "num_epochs": 1, "num_minibatches": 1}
    peer_settings |= {"agent_kwargs": {"activation": "relu"}, "total_timesteps": steps}
    return [
        Case(
            name,
            {
                "rltui": {**task, "settings": rltui_settings},
                "rejax": {**task, "algorithm": kind, "settings": peer_settings},
            },
        )
        for name, kind in (("a2c-sustained", "ppo"), ("a2c-sustained-unshuffled", "unshuffled-ppo"))
    ]


def _build_equal_work_case(
    name: str,
    env: str,
    algorithm: str,
    layers: list,
    n_envs: int,
    n_steps: int,
    shared_settings: dict,
    updates: int,
) -> Case:
    """Configure each tool for SB3's default variant of `algorithm`, including activation and optimizer."""
    steps = n_envs * n_steps * updates
    shared_settings = {**shared_settings, "learning_rate": 3e-4}
    if algorithm in ("dqn", *TWIN_CRITIC_ALGORITHMS):
        shared_settings |= {
            "train_freq": n_steps,
            "gradient_steps": 1,
            "learning_starts": 0,
            "buffer_size": steps,
        }
    if algorithm in TWIN_CRITIC_ALGORITHMS:
        shared_settings["tau"] = 0.005
        rltui_settings = {
            "n_steps": 1,
            "policy_delay": 1 if algorithm == "sac" else 2,
            "critic_layer_norm": False,
        }
        rltui_settings |= {"critic_learning_rate": shared_settings["learning_rate"]}
    elif algorithm == "dqn":
        shared_settings |= {
            "target_update_interval": 1000,
            "exploration_initial_eps": 0.05,
            "exploration_final_eps": 0.05,
        }
        rltui_settings = {
            "n_steps": 1,
            "double_q": False,
            "target_network": "periodic",
            "activation_fn": "relu",
        }
        rltui_settings |= {"dueling": False, "loss": "huber"}
    else:
        shared_settings |= {"n_steps": n_steps, "ent_coef": 0.01, "normalize_advantage": algorithm == "ppo"}
        rltui_settings = {"activation_fn": "tanh", "optimizer": "rmsprop" if algorithm == "a2c" else "adam"}
        rltui_settings |= {"critic_learning_rate": shared_settings["learning_rate"]}
    rltui_settings |= {
        "algorithm": algorithm,
        "net_arch": layers,
        "normalize_observations": False,
        "reward_scale": 1,
    }
    network = {"net_arch": layers}
    if env == FRAMES_ENV_ID:
        network["features_extractor_kwargs"] = {"features_dim": CNN_FEATURE_COUNT}
    peer_settings = {"policy": "CnnPolicy" if env == FRAMES_ENV_ID else "MlpPolicy", "policy_kwargs": network}
    if is_recurrent := name.endswith("-lstm"):
        rltui_settings["lstm_hidden_size"] = LSTM_HIDDEN_SIZE
        network |= {"lstm_hidden_size": LSTM_HIDDEN_SIZE, "shared_lstm": True, "enable_critic_lstm": False}
        peer_settings["policy"] = "MlpLstmPolicy"
    settings = {
        "rltui": _format_preset(
            {"id": env, "n_envs": n_envs, "backend": "gymnasium"}, shared_settings | rltui_settings, steps
        ),
        "sb3": {**shared_settings, **peer_settings, "n_envs": n_envs, "n_timesteps": steps},
    }
    # SBX has no A2C or LSTM. Its PPO has a CNN each for actor and critic, and so twice the parameters.
    if algorithm != "a2c" and not is_recurrent and (algorithm, env) != ("ppo", FRAMES_ENV_ID):
        # SBX's DQN reads the CNN's output size from net_arch[0], and ignores features_extractor_kwargs.
        settings["sbx"] = settings["sb3"] | {"policy_kwargs": {"net_arch": layers or [CNN_FEATURE_COUNT]}}
    task = {"task": "speed", "env": env, "algorithm": algorithm}
    return Case(name, {tool: {**task, "settings": tool_settings} for tool, tool_settings in settings.items()})


def _format_preset(env: dict, agent: dict, steps: int) -> str:
    # The only evaluation, at the end, is not timed. An unreachable target_return keeps it short.
    run = {"total_steps": steps, "eval_interval": steps, "eval_episodes": 1, "final_episodes": 1}
    return tomlkit.dumps({"env": env, "agent": agent, "run": {**run, "target_return": 1e6}})


def _scale_update_count(updates: int, step_fraction: float) -> int:
    return max(round(updates * step_fraction), 1)
