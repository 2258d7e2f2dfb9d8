"""Policy snapshots: creating and restoring them, and running a policy on raw observations."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rltui.agents.algorithm import Algorithm
from rltui.agents.base import Agent
from rltui.agents.continuous_policies import DeterministicPolicy, SquashedGaussianPolicy
from rltui.agents.policies import Policy, QPolicy, StochasticPolicy
from rltui.agents.recurrent_policy import RecurrentPolicy
from rltui.checkpoints.current_weights import RESPONSE_TIMEOUT_SECONDS, WeightsRequest
from rltui.checkpoints.io import read_sections, wrap_read_errors
from rltui.config.agent_settings import AgentSettings
from rltui.config.algorithms import ALGORITHMS, UnvalidatedAgentSettings
from rltui.envs.action_masks import MASK_KEY, get_observed_mask
from rltui.envs.layout import Layout, flatten_action_mask
from rltui.envs.user_modules import import_class
from rltui.errors import InputError, NonFiniteError
from rltui.runs.directory import WRITE_POLICY_COMMAND, Run

PolicySnapshot = dict[str, Any]

# Stored by short name, so that saved policies do not depend on the module paths of these classes.
_BUILT_IN_POLICIES: dict[str, type[Policy]] = {
    "q": QPolicy,
    "stochastic": StochasticPolicy,
    "recurrent": RecurrentPolicy,
    "squashed-gaussian": SquashedGaussianPolicy,
    "deterministic": DeterministicPolicy,
}


def snapshot_policy(agent: Agent) -> PolicySnapshot:
    """Copy the agent's policy, with the critic and reward scale that are needed to display values."""
    policy = agent.policy
    if not all(bool(weights.cpu().isfinite().all()) for weights in policy.parameters()):
        raise NonFiniteError("The policy's weights contain NaN or infinity.")
    policy_class = type(policy)
    names = (name for name, built_in in _BUILT_IN_POLICIES.items() if policy_class is built_in)
    critic = getattr(agent, "critic", None) if isinstance(agent, Algorithm) else None
    return {
        "class": next(names, f"{policy_class.__module__}:{policy_class.__qualname__}"),
        "step": agent.steps,
        "settings": agent.settings.model_dump(),
        "layout": policy.layout.to_dict(),
        "state": _copy_state_dict(policy),
        "critic": None if critic is None else _copy_state_dict(critic),
        "reward_scale": agent.reward_scaler.scale if isinstance(agent, Algorithm) else 1.0,
    }


def _copy_state_dict(module: torch.nn.Module) -> dict[str, Any]:
    """Copy to the host, which also works when the GPU is out of memory."""
    return {
        name: value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else copy.deepcopy(value)
        for name, value in module.state_dict().items()
    }


def parse_saved_settings(snapshot: PolicySnapshot) -> AgentSettings:
    algorithm = snapshot["settings"]["algorithm"]
    settings_class = (
        ALGORITHMS[algorithm].settings_class if algorithm in ALGORITHMS else UnvalidatedAgentSettings
    )
    return settings_class(**snapshot["settings"])


def restore_policy(snapshot: PolicySnapshot, device: torch.device, *, capture: bool = False) -> Policy:
    """With `capture`, a built-in policy class replays its steps, and so ignores hooks added to it."""
    name = snapshot["class"]
    policy_class = _BUILT_IN_POLICIES.get(name) or import_class(
        name,
        Policy,  # type: ignore[type-abstract]
        "rltui.Policy",
        "agent.algorithm",
    )
    # Weight initialization must not advance the caller's RNG.
    with torch.random.fork_rng(devices=[]):
        policy = policy_class(parse_saved_settings(snapshot), Layout.from_dict(snapshot["layout"]), device)
    policy.load_state_dict(snapshot["state"])
    if capture and name in _BUILT_IN_POLICIES and policy.is_capturable:
        policy.graphs.enable()
    return policy.eval()


def select_policy_path(run: Run, *, last: bool) -> Path:
    """Return the best policy's path, or the checkpoint's if `last` is set or the run has no evaluation."""
    if not last and (run.best_policy_path.exists() or run.read_stored_state().best_eval_step is not None):
        return run.best_policy_path
    if not run.checkpoint_path.exists():
        raise InputError(f"{run.name} has not saved a policy yet.")
    return run.checkpoint_path


class PolicyFile(NamedTuple):
    path: Path
    is_best: bool
    warnings: list[str]


def find_policy_file(run: Run, *, last: bool, timeout: float = RESPONSE_TIMEOUT_SECONDS) -> PolicyFile:
    """Like `select_policy_path`, but request a live run's current policy: its checkpoint may be stale."""
    if select_policy_path(run, last=last) == run.best_policy_path:
        return PolicyFile(run.best_policy_path, True, [])
    request = WeightsRequest(run, WRITE_POLICY_COMMAND, timeout)
    return PolicyFile(request.wait(), False, [request.warning] if request.warning else [])


def read_policy_snapshot(path: Path) -> PolicySnapshot:
    snapshot: PolicySnapshot = read_sections(path, "policy", to_tensor=torch.from_numpy)["policy"]
    return snapshot


def read_policy(path: Path, *, capture: bool = False) -> tuple[Policy, int]:
    """Load the policy in `path` onto the CPU. Return it and the step at which it was saved."""
    snapshot = read_policy_snapshot(path)
    with wrap_weight_errors(path):
        return restore_policy(snapshot, torch.device("cpu"), capture=capture), snapshot["step"]


@contextmanager
def wrap_weight_errors(path: Path) -> Iterator[None]:
    """Convert errors from loading the weights in `path` into a network to InputError."""
    with wrap_read_errors(path):
        try:
            yield
        except RuntimeError as error:
            raise InputError(
                f"The weights in {path} are incompatible with the policy's class: {error}"
            ) from None


class LoadedPolicy:
    """Call it with one raw observation to get the greedy action, ready for `env.step`."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reset()

    def reset(self) -> None:
        """Clear a recurrent policy's memory. Call it at the start of each episode."""
        self._states = self.policy.allocate_states(1)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """If training used masks, `action_mask` is the mask or the whole info, unless it is observed."""
        layout = self.policy.layout
        if isinstance(action_mask, dict):
            action_mask = action_mask.get(MASK_KEY)
        if action_mask is None:
            action_mask = get_observed_mask(observation)
        if layout.observations.mask_size and (
            action_mask is None or not flatten_action_mask(action_mask).any()
        ):
            raise ValueError(
                'This policy needs a mask that allows an action: policy(obs, info["action_mask"]), or '
                "policy(obs, env.unwrapped.action_masks())."
            )
        rows = layout.observations.allocate_rows(1)
        layout.observations.pack(observation, rows[0], action_mask)
        if name := layout.observations.find_non_finite_field(rows):
            raise ValueError(f"The {name} contains NaN or infinity.")
        actions, self._states = self.policy.act_with_states(rows, self._states)
        return layout.actions.to_env(actions)[0]
