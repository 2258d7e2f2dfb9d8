"""Base classes of the policy-gradient algorithms, which collect a rollout and fit a critic."""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from rltui.agents.algorithm import Algorithm
from rltui.agents.base import Task, Transitions
from rltui.agents.capture.steps import read_host_value
from rltui.agents.lstm import RolloutStates
from rltui.agents.metrics import Metrics
from rltui.agents.networks import MLP
from rltui.agents.optimizer import Optimizer
from rltui.agents.policies import StochasticPolicy
from rltui.agents.recurrent_policy import RecurrentPolicy
from rltui.agents.returns import standardize
from rltui.agents.rollout_buffer import RolloutBuffer
from rltui.agents.tensors import to_array
from rltui.config.on_policy_settings import PolicyGradientSettings, RolloutSettings
from rltui.envs.layout import Array

# The critic's bias moves by -sum(errors) / max(batch_size, 64), which damps the update for small batches.
MIN_BIAS_UPDATE_DIVISOR = 64


class OnPolicyAlgorithm(Algorithm):
    stored_attributes: ClassVar = {
        "rollout": "rollout_buffer",
        "critic": "critic",
        "critic_optimizer": "critic_optimizer",
    }
    Settings: ClassVar[type[PolicyGradientSettings]]
    settings: PolicyGradientSettings
    policy: StochasticPolicy
    critic: nn.Module

    def __init__(self, settings: PolicyGradientSettings, task: Task) -> None:
        super().__init__(settings, task)
        policy_class = RecurrentPolicy if settings.get_policy_format() == "recurrent" else StochasticPolicy
        self.policy = policy_class(settings, task.layout, task.device)
        self.optimizer = Optimizer(self.policy.parameters(), settings)
        self.rollout_buffer = RolloutBuffer()

    @abstractmethod
    def is_rollout_complete(self) -> bool: ...

    @abstractmethod
    def learn(self, rollout: Transitions) -> None:
        """Take the gradient steps of one update."""

    def observe(self, transitions: Transitions) -> None:
        self.rollout_buffer.add(transitions)
        self.reward_scaler.update(transitions)

    def update(self) -> Metrics | None:
        return self._update_from_rollout() if self.is_rollout_complete() else None

    @np.errstate(all="ignore")
    def _update_from_rollout(self) -> Metrics:
        rollout, preprocessor = self.rollout_buffer.pop_all(), self.policy.inputs
        # The observation statistics are part of the policy that acted, so they change only after learning.
        # The initial policy ignores its input, so the first rollout can be normalized too.
        is_first_rollout = preprocessor.statistics.count == 0
        if is_first_rollout:
            preprocessor.update(rollout.observations)
        self.learn(rollout)
        if not is_first_rollout:
            preprocessor.update(rollout.observations)
        metrics = self.metrics.pop_means()
        if math.isnan(metrics.get("explained_variance", 0)):
            del metrics["explained_variance"]
        return metrics | {"learning_rate": self.now(self.settings.learning_rate)}

    def compute_gradient_weights(self, estimates: Tensor, times: Tensor) -> Tensor:
        """Convert returns, Q-values or advantages to the weights of ∇log π."""
        weights = standardize(estimates) if self.settings.normalize_advantage else estimates
        return weights * self.settings.gamma**times if self.settings.is_gradient_discounted else weights

    def compute_value_loss(self, critic: MLP, values: Tensor, targets: Tensor) -> Tensor:
        """Move the output bias of `critic` by the mean error, and return the remaining squared error.

        Otherwise the hidden layers would encode the mean return, and out-of-distribution states would get
        large value errors, which bias the advantages.
        """
        step_size = -1 / max(len(values), MIN_BIAS_UPDATE_DIVISOR)
        learning_rate = self.settings.critic_learning_rate
        factor = read_host_value(lambda: step_size if self.now(learning_rate) else 0.0, self.task.device)
        shift = factor * (values.detach() - targets).sum()
        critic.output_bias.detach().add_(shift)
        return F.mse_loss(values, targets - shift)

    def update_actor(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        grad_norm = self.optimizer.apply_gradients(self.get_scheduled(self.settings.learning_rate))
        self.metrics.record(grad_norm=grad_norm)


class RolloutBatch[Data](NamedTuple):
    """`n_steps` steps of every env, ordered by time and then by env."""

    observations: Data
    actions: Data
    # Multiplied by the reward scale.
    rewards: Data
    terminated: Data
    truncated: Data
    # V(s') at a truncation and at the last step, where s' is not in `observations`. Elsewhere it is 0.
    bootstrap_values: Data
    # The step's index t within its episode.
    times: Data
    # A recurrent policy's state at the start of the rollout, with one row for each env.
    states: Data | None = None


class FixedRolloutAlgorithm(OnPolicyAlgorithm):
    """Updates after `n_steps` steps of every env, wherever episodes start and end within them."""

    stored_attributes: ClassVar = {"states": "rollout_states"}
    settings: RolloutSettings
    # None unless the policy is recurrent.
    rollout_states: RolloutStates | None = None

    def __init__(self, settings: RolloutSettings, task: Task) -> None:
        super().__init__(settings, task)
        if isinstance(self.policy, RecurrentPolicy):
            self.rollout_states = RolloutStates(self.policy.allocate_states(task.n_envs))

    def act(self, observations: Array) -> Array:
        if (states := self.rollout_states) is None:
            return super().act(observations)
        actions, states.pending = self.policy.act_with_states(observations, states.current, self.rng)
        return actions

    def observe(self, transitions: Transitions) -> None:
        super().observe(transitions)
        if self.rollout_states:
            self.rollout_states.finish_step(transitions.ended)

    def is_rollout_complete(self) -> bool:
        return self.rollout_buffer.size >= self.settings.n_steps * self.task.n_envs

    def abandon_episodes(self) -> None:
        self.rollout_buffer.truncate_episodes(self.task.n_envs)
        if self.rollout_states:
            self.rollout_states.reset()

    def make_batch(self, rollout: Transitions) -> RolloutBatch[Array]:
        is_bootstrapped = rollout.truncated.copy()
        is_bootstrapped[-self.task.n_envs :] = True
        values = np.zeros(len(is_bootstrapped), np.float32)
        initial_states = next_states = None
        if self.rollout_states:
            initial_states, next_states = self.rollout_states.pop_all()
            next_states = next_states[is_bootstrapped]
        next_observations = rollout.next_observations[is_bootstrapped]
        values[is_bootstrapped] = to_array(self.predict_values(next_observations, next_states))
        rewards = (rollout.rewards * self.reward_scaler.scale).astype(np.float32)
        flags = rollout.terminated, rollout.truncated
        return RolloutBatch(
            rollout.observations, rollout.actions, rewards, *flags, values, rollout.times, initial_states
        )

    def reshape_time_major(self, *columns: Tensor) -> list[Tensor]:
        """Reshape columns of a `RolloutBatch` to [time, envs]."""
        return [column.reshape(-1, self.task.n_envs) for column in columns]
