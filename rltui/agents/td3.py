"""Twin delayed DDPG (Fujimoto et al. 2018), with a deterministic actor μ.

V_target(s') = min_i Q_target,i(s', clip(μ_target(s') + clip(σ·ε, −c, c), −1, 1)),    ε ~ N(0, 1)
actor loss   = −mean Q_1(s, μ(s)), plus a penalty where the tanh in μ saturates
"""

from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from rltui.agents.base import Task
from rltui.agents.capture.steps import captured
from rltui.agents.continuous_policies import DeterministicPolicy
from rltui.agents.optimizer import TargetUpdater
from rltui.agents.preprocessing import Inputs
from rltui.agents.replay_buffer import ReplayBatch
from rltui.agents.twin_critic import TwinCriticAlgorithm
from rltui.config.off_policy_settings import TD3Settings
from rltui.envs.layout import Array

# tanh has almost no gradient beyond this value, so an actor that an early critic has driven there could never
# return. Larger outputs are penalized.
MAX_UNPENALIZED_OUTPUT = 2.5
SATURATION_PENALTY = 0.01


class TD3(TwinCriticAlgorithm):
    Settings = TD3Settings
    stored_attributes: ClassVar = {"target": "target"}
    unsaved = ("target_updater",)
    policy_class = DeterministicPolicy
    settings: TD3Settings

    def __init__(self, settings: TD3Settings, task: Task) -> None:
        super().__init__(settings, task)
        self.target = DeterministicPolicy(settings, task.layout, task.device).eval()
        self.target_updater = TargetUpdater(self.target.network, self.policy.network, self.optimizer)

    def select_noisy_actions(self, observations: Array, noise: Array) -> Array:
        return np.clip(
            self.policy.act(observations) + self.now(self.settings.action_noise_std) * noise, -1, 1
        )

    def compute_next_values(self, next_inputs: Inputs) -> Tensor:
        noise = self.settings.target_policy_noise * self.sample_step_noise(next_inputs)
        noise = noise.clamp(-self.settings.target_noise_clip, self.settings.target_noise_clip)
        actions = (self.target.select_actions(next_inputs) + noise).clamp(-1, 1)
        return self.target_critic(next_inputs, actions).amin(0).squeeze(1)

    def compute_actor_loss(self, batch: ReplayBatch[Tensor]) -> Tensor:
        inputs = self.policy.inputs(batch.observations)
        outputs = self.policy.network(inputs)
        loss = -self.critic(inputs, outputs.tanh())[0].mean()
        self.metrics.record(policy_loss=loss)
        excess = F.softshrink(outputs, MAX_UNPENALIZED_OUTPUT)
        return loss + SATURATION_PENALTY * (excess * excess).mean()

    @captured
    def take_actor_step(self, batch: ReplayBatch[Tensor]) -> None:
        """The target networks are updated with the actor, once every `policy_delay` critic steps."""
        self.update_actor(self.compute_actor_loss(batch))
        self.target_critic_updater.update(self.settings.tau)
        self.target_updater.update(self.settings.tau)
