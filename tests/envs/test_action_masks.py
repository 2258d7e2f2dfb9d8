"""Masks from `action_masks()` or from the observation apply by default."""

import gymnasium as gym
import numpy as np
import pytest

import rltui
from rltui.config.migrations import get_format_1_env_settings
from tests.support.helpers import read_untimed_history, resume_run, train_run, train_until_stopped


class Slots(gym.Env):
    """Each step allows one action, and the return counts the illegal ones."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

    def get_observation(self):
        return 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.masks = list(np.eye(3, dtype=np.int8)[self.np_random.integers(3, size=5)])
        return self.get_observation(), {}

    def step(self, action):
        is_illegal = not self.masks.pop(0)[action]
        return self.get_observation(), float(is_illegal), False, not self.masks, {}


class MaskMethod(Slots):
    def action_masks(self):
        # It raises IndexError after the last step.
        return self.masks[0].astype(bool).tolist()


class ObservedMask(Slots):
    observation_space = gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(3))

    def get_observation(self):
        return {"action_mask": self.masks[0] if self.masks else np.zeros(3, np.int8)}


class ObservedMaskVector(gym.vector.SyncVectorEnv):
    def __init__(self, num_envs):
        super().__init__([ObservedMask] * num_envs)


def count_illegal_actions(run):
    return read_untimed_history(run)["return"].sum()


@pytest.mark.parametrize(
    ("name", "algorithm"), [("MaskMethod", "dqn"), ("ObservedMask", "ppo"), ("ObservedMaskVector", "a2c")]
)
def test_declared_mask_applies_by_default(name, algorithm):
    run = train_run(f"{__name__}:{name}", algorithm, steps=100)
    assert run.read_config().env.action_mask is True
    assert count_illegal_actions(run) == 0 == run.read_state().best_eval_return


def test_stored_run_without_masks_resumes_without_them():
    run = train_until_stopped(5, f"{__name__}:MaskMethod", "a2c", steps=100, action_mask=False)
    resume_run(run)
    assert count_illegal_actions(run) > 0


def test_group_of_format_1_stays_unmasked():
    assert get_format_1_env_settings({"env.id": "my_env:Game"}) == {"env.action_mask": False}
    assert not get_format_1_env_settings({"env.id": "my_env:Game", "env.action_mask": True})


def test_mask_in_info_or_with_box_actions_is_not_automatic():
    for env_id, algorithm in (("Taxi-v4", "a2c"), (f"{__name__}:MaskMethod", "sac")):
        run = train_run(env_id, algorithm, steps=8, run={"eval_episode_cap": 5})
        assert run.read_config().env.action_mask is False


def test_loaded_policy_reads_the_mask_from_the_observation():
    policy = rltui.load_policy(train_run(f"{__name__}:ObservedMask", "a2c", steps=8).path)
    assert [policy({"action_mask": mask}) for mask in np.eye(3, dtype=np.int8)] == [0, 1, 2]
