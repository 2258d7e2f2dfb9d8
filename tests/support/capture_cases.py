"""Every algorithm and variant, for comparing captured steps with eager ones on any device."""

import copy

import numpy as np

from rltui.config.schedule import parse_schedule
from tests.support.helpers import (
    ALL_ALGORITHMS,
    DISCRETE_ALGORITHMS,
    POLICY_GRADIENT_ALGORITHMS,
    get_toy_env_id,
    make_agent,
    run_agent_steps,
)

_WALK = {"env": get_toy_env_id("RandomWalkEnv"), "kwargs": {"limit": 6}}
_MASKED = {"env": get_toy_env_id("ActionMaskEnv"), "kwargs": {}, "masked": True}
_VARIANTS = [
    *(
        (algorithm, name, case)
        for algorithm in ALL_ALGORITHMS
        for name, case in {
            "default": {},
            "rmsprop-tanh": {"optimizer": "rmsprop", "activation_fn": "tanh", "max_grad_norm": 0},
            "unnormalized": {"normalize_observations": False, "net_arch": [], "reward_scale": 2},
            "extractor": {"features_extractor_class": "tests.support.extractors:CapturedExtractor"},
            "images": {"env": get_toy_env_id("ImageWalkEnv")},
            **{
                kind: {"env": get_toy_env_id("ObservationSpaceEnv"), "kwargs": {"kind": kind}}
                for kind in ("nested-dict", "bytes-around-image")
            },
        }.items()
    ),
    *(
        (algorithm, kind, {"env": get_toy_env_id("ActionSpaceEnv"), "kwargs": {"kind": kind}})
        for algorithm in POLICY_GRADIENT_ALGORITHMS
        for kind in ("multi-discrete", "uneven-box")
    ),
    *((algorithm, "masked", _MASKED) for algorithm in DISCRETE_ALGORITHMS),
    *(
        (algorithm, "mixed", {"env": get_toy_env_id("MixedActionEnv"), "kwargs": {}})
        for algorithm in ("actor-critic", "ppo")
    ),
    *(("a2c", name, {"activation_fn": name}) for name in ("elu", "gelu", "silu", "leaky_relu")),
    ("a2c", "lstm-masked", _MASKED | {"lstm_hidden_size": 8}),
    ("ppo", "lstm-minibatches", {"lstm_hidden_size": 8, "batch_size": 16}),
    *(
        (algorithm, "normalized-pixels", {"normalize_pixels": True, "env": get_toy_env_id("ImageWalkEnv")})
        for algorithm in ("dqn", "ppo")
    ),
    ("ppo", "lstm-images", {"lstm_hidden_size": 8, "env": get_toy_env_id("ImageWalkEnv")}),
    ("sac", "scheduled-alpha", {"ent_coef": "0.1 to 0", "policy_delay": 1, "critic_layer_norm": False}),
    ("dqn", "prioritized", {"prioritized_replay": True, "buffer_size": 100}),
    ("dqn", "textbook", {"target_network": "none", "loss": "squared", "double_q": False, "n_steps": 1}),
    (
        "dqn",
        "periodic-dueling",
        {"target_network": "periodic", "target_update_interval": 50, "dueling": True},
    ),
    ("dqn", "several-steps", {"gradient_steps": 3, "train_freq": 2, "buffer_size": 40}),
    ("reinforce", "moving-average", {"baseline": "moving-average", "returns": "whole-episode"}),
    ("actor-critic", "discounted", {"discount_gradient": True, "normalize_advantage": False}),
    ("a2c", "lookahead", {"lookahead": 2, "gae_lambda": 1, "discount_gradient": True}),
    ("ppo", "uneven-minibatches", {"batch_size": 12}),
    ("ppo", "target-kl", {"batch_size": 8, "target_kl": 0.0005}),
]
CAPTURE_CASES = {
    f"{algorithm}-{name}": {"algorithm": algorithm, **_WALK, **case} for algorithm, name, case in _VARIANTS
}
# A constant, a code path and a shape change in the middle of each run.
_LIVE_CHANGES = {
    "max_grad_norm": 0.1,
    "tau": 0.5,
    "double_q": False,
    "batch_size": 16,
    "vf_coef": 2.0,
    "n_steps": 3,
}


def train_case(name, *, capture, device="cpu"):
    """Train through schedules, a live change and a reload. Return the agent and every update's metrics."""
    case = {"learning_rate": "0.01 to 0.001", "device": device, "steps": 500} | CAPTURE_CASES[name]
    if case["algorithm"] in POLICY_GRADIENT_ALGORITHMS:
        case |= {"ent_coef": "0.1 to 0", "critic_learning_rate": "0.02 to 0"}
    if case["algorithm"] == "ppo":
        case["clip_range"] = "0.2 to 0.01"
    agent, collector = make_agent(**case, capture=capture)
    metrics = run_agent_steps(agent, collector, 220)[1]
    changes = {name: value for name, value in _LIVE_CHANGES.items() if hasattr(agent.settings, name)}
    changes["learning_rate"] = parse_schedule("0.002 to 0.02")
    agent.settings.update_in_place(agent.settings.model_copy(update=changes))
    agent.clear_graphs()
    metrics += run_agent_steps(agent, collector, 80)[1]
    agent.load_state_dict(copy.deepcopy(agent.state_dict()))
    return agent, metrics + run_agent_steps(agent, collector, 100)[1]


def assert_captured_equals_eager(name, device="cpu"):
    (eager, expected_metrics), (captured, metrics) = (
        train_case(name, capture=capture, device=device) for capture in (False, True)
    )
    assert len(metrics) > 3 and not eager.graphs.steps and not eager.policy.graphs.steps
    assert captured.graphs.failures == captured.policy.graphs.failures == {}
    assert captured.policy.graphs.steps
    if captured.settings.algorithm != "reinforce":
        assert any(method.__name__.startswith("take_") for method, *_ in captured.graphs.steps)
    assert metrics == expected_metrics
    np.testing.assert_equal(convert_to_arrays(captured.state_dict()), convert_to_arrays(eager.state_dict()))


def convert_to_arrays(state):
    if isinstance(state, dict):
        return {key: convert_to_arrays(value) for key, value in state.items()}
    return state.cpu().numpy() if hasattr(state, "cpu") else state
