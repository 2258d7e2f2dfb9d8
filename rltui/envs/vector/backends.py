"""Selecting the `EnvBatch` implementation for training and for evaluation."""

from rltui.envs.factory import EnvFactory
from rltui.envs.vector.adapter import AtariBatch, GymnasiumVectorBatch
from rltui.envs.vector.base import EnvBatch
from rltui.envs.vector.native import CartPoleBatch, EnvPoolBatch, SeededCartPoleBatch, is_unmodified_cartpole
from rltui.envs.vector.subprocess import SubprocessEnvBatch
from rltui.envs.vector.sync import SyncEnvBatch

# Envs and wrappers that are cheap to construct. A large batch of them amortizes each policy call.
_LIGHTWEIGHT_IMPORT_PATHS = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.box2d.lunar_lander:",
    "rltui.wrappers:",
)
_LIGHTWEIGHT_BATCH_SIZE = 40
_NATIVE_BATCH_SIZE = 100
# Every emulator runs until the last episode of an evaluation ends.
_MAX_ATARI_BATCH_SIZE = 10


def create_env_batch(
    factory: EnvFactory, size: int, *, seed: int, max_episode_steps: int | None, action_log_limit: int = 0
) -> EnvBatch:
    if factory.is_vector_env:
        return _create_vector_env_batch(factory, size, seed, max_episode_steps)
    if factory.settings.backend == "native":
        return CartPoleBatch(factory, size, max_episode_steps)
    if factory.settings.backend == "envpool":
        return EnvPoolBatch(factory, size, max_episode_steps)
    return _create_gymnasium_env_batch(factory, size, seed, max_episode_steps, action_log_limit)


def create_evaluation_env_batch(
    factory: EnvFactory, episode_count: int, *, seed: int, max_episode_steps: int | None
) -> EnvBatch:
    """Create a batch whose episodes match the non-vectorized env's, regardless of env.backend."""
    if is_unmodified_cartpole(factory):
        return SeededCartPoleBatch(factory, min(_NATIVE_BATCH_SIZE, episode_count), max_episode_steps)
    size = factory.settings.n_envs
    if factory.is_vector_env:
        size = min(size, episode_count, _MAX_ATARI_BATCH_SIZE if factory.is_atari else size)
        return _create_vector_env_batch(factory, size, seed, max_episode_steps)
    import_paths = [
        str(factory.spec.entry_point),
        *(wrapper["path"] for wrapper in factory.settings.wrappers),
    ]
    if all(path.startswith(_LIGHTWEIGHT_IMPORT_PATHS) for path in import_paths):
        size = _LIGHTWEIGHT_BATCH_SIZE
    return _create_gymnasium_env_batch(factory, min(size, episode_count), seed, max_episode_steps, 0)


def _create_vector_env_batch(
    factory: EnvFactory, size: int, seed: int, max_episode_steps: int | None
) -> EnvBatch:
    return (AtariBatch if factory.is_atari else GymnasiumVectorBatch)(factory, size, seed, max_episode_steps)


def _create_gymnasium_env_batch(
    factory: EnvFactory, size: int, seed: int, max_episode_steps: int | None, action_log_limit: int
) -> EnvBatch:
    if factory.settings.processes:
        return SubprocessEnvBatch(factory, size, seed, max_episode_steps, action_log_limit)
    return SyncEnvBatch(factory, range(size), seed, max_episode_steps, action_log_limit)
