"""The base class of the built-in algorithms: captured steps, metrics on the device, and reward scaling."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from rltui.agents.base import Agent, Task
from rltui.agents.capture.steps import GraphCache, read_host_value
from rltui.agents.metrics import MetricAccumulator
from rltui.agents.optimizer import Optimizer
from rltui.agents.reward_scaling import RewardScaler
from rltui.config.agent_settings import AgentSettings
from rltui.config.schedule import Schedule


class Algorithm(Agent):
    stored_attributes: ClassVar = {"optimizer": "optimizer", "scaler": "reward_scaler"}
    unsaved: ClassVar[tuple[str, ...]] = ("graphs", "metrics")
    # A user's subclass may depend on Python state, so it runs eagerly unless its own body sets this.
    capture: ClassVar[bool] = True

    # The optimizer of `policy`.
    optimizer: Optimizer
    critic_optimizer: Optimizer

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.capture = vars(cls).get("capture", cls.__module__.startswith("rltui."))

    def __init__(self, settings: AgentSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.graphs = GraphCache(task.device)
        self.metrics = MetricAccumulator(task.device)
        self.reward_scaler = RewardScaler(settings.reward_scale, settings.gamma, task.n_envs)

    @abstractmethod
    def compute_loss(self, batch: Any) -> Tensor:
        """Return the loss of one gradient step, as a scalar. Override it to change the loss."""

    def predict_values(self, observations: Any, states: Any = None) -> Tensor:
        """Return V(s), in scaled rewards. An algorithm with a `critic` defines it.

        `states` are those of a recurrent policy before `observations`.
        """
        raise NotImplementedError

    @property
    def is_capturable(self) -> bool:
        return self.capture and self.policy.is_capturable

    def get_scheduled(self, schedule: Schedule) -> Tensor:
        """Like `now`, but as a scalar tensor, which a captured step reads again at each replay."""
        return read_host_value(lambda: self.now(schedule), self.task.device)

    def update_critic(self, loss: Tensor) -> None:
        """For an algorithm with a `critic_optimizer` and the setting `critic_learning_rate`."""
        self.critic_optimizer.zero_grad()
        loss.backward()
        self.critic_optimizer.apply_gradients(self.get_scheduled(self.settings.critic_learning_rate))  # type: ignore[attr-defined]
        self.metrics.record(value_loss=loss)

    def enable_capture(self) -> None:
        self.graphs.enable()
        self.policy.graphs.enable()

    def clear_graphs(self) -> None:
        self.graphs.clear()
        self.policy.graphs.clear()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.clear_graphs()
