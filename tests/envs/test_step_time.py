"""`EnvInfo.step_seconds` is 0 unless the env gives the same results in a subprocess."""

import pytest

from tests.support.envs import GRID, inspect_env


@pytest.mark.parametrize(
    ("source", "is_timed"),
    [
        ("import numpy as np; rng = np.random.default_rng(0); State = np.random.RandomState", True),
        ("from numpy import random as r\n    def draw_rarely(): return r.rand()", False),
        ("from random import choice\n    def draw_rarely(): return choice([0])", False),
        ("def count_rarely():\n        global count", False),
        ("Grid.step = lambda *_: (0, __import__('random').random(), False, False, {})", False),
    ],
)
def test_step_is_timed_unless_the_env_uses_global_state(source, is_timed, write_module):
    write_module(f"{GRID}    {source}")
    assert (inspect_env("my_env:Grid").step_seconds > 0) == is_timed
