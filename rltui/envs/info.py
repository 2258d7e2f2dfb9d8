"""An env's metadata, as plain data that can be read without importing Gymnasium."""

from pydantic import Field

from rltui.config.algorithms import ALGORITHMS
from rltui.envs.pinned_sources import SourceFile
from rltui.errors import InputError
from rltui.utils.models import JsonModel

# The CNN's output size for each image.
IMAGE_FEATURE_COUNT = 256
# In a run's code/: the data that `rltui.train` was given as env arguments.
ARGUMENTS_DIRECTORY_NAME = "arguments"


class CodeRecord(JsonModel):
    """Identifies the user's modules: the env, its wrappers and their local imports."""

    hash: str
    # From `compute_fingerprint`. Format 1 has none: see `rltui.runs.env_changes.get_fingerprint`.
    fingerprint: str | None = None
    files: list[str]
    git_commit: str | None = None
    git_modified: bool = False


class EnvInfo(JsonModel):
    id: str
    observation_space: str
    action_space: str
    discrete_actions: bool
    # Whether every dimension of the action is in a Box and has both bounds.
    bounded_continuous_actions: bool = False
    threshold: float | None
    episode_limit: int | None
    observation_bytes: int
    # The input size of a network's first dense layer, after one-hot encoding and the CNN.
    features: int
    has_images: bool = False
    # Equal for two envs if and only if they have the same network input and output shapes.
    layout_hash: str
    code: CodeRecord | None = None
    # Whether observations are stored as float64. It is constant for a run and its forks.
    float64: bool = False
    # The images that an observation stacks on its first axis. It is constant for a run and its forks.
    frame_count: int = 1
    # Whether the env exists only as a `gymnasium.vector.VectorEnv`.
    is_vector_env: bool = False
    has_atari_preprocessing: bool = False
    has_action_mask: bool = False
    # Whether a second instance fails to start, even in another process.
    is_single_instance: bool = False
    # Whether instances in one process affect each other's episodes.
    shares_state: bool = False
    # The shortest step that was timed, or 0 if stepping in a subprocess could change the results or fail.
    step_seconds: float = 0.0
    # The names of the wrappers that keep running statistics.
    normalizers: list[str] = []  # noqa: RUF012
    # The user's modules as they were inspected, for `write_pinned_sources`.
    sources: dict[str, SourceFile] = Field(default={}, exclude=True, repr=False)

    @property
    def supported_algorithms(self) -> list[str]:
        """The built-in algorithms that support this env's action space."""
        has_actions = {
            None: True,
            "discrete": self.discrete_actions,
            "bounded continuous": self.bounded_continuous_actions,
        }
        return [name for name, spec in ALGORITHMS.items() if has_actions[spec.required_actions]]

    def require_same_layout(self, current: EnvInfo) -> None:
        if current.layout_hash != self.layout_hash:
            raise InputError(
                f"The run was trained with observation space {self.observation_space} and action space "
                f"{self.action_space}, but its env now has {current.observation_space} and "
                f"{current.action_space}."
            )
