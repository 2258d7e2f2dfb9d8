from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.parameter_inspection import inspect_signature
from rltui.envs.user_modules import use_module_search_path

FACTORY_SOURCE = """\
import numpy as np

def make_env(size: int, goal=(3, 3), wind=np.zeros(2), walls: list | None = None, api_key="hunter2",
             reduce=np.mean, *, render_mode=None, **kwargs):
    raise RuntimeError("called")
"""


def read_signature(env_id):
    return inspect_signature(EnvFactory(EnvSettings(id=env_id)))


def get_defaults(signature):
    return {item.name: item.default_description or item.default for item in signature.parameters}


def test_registered_arguments_replace_the_defaults_of_the_class():
    signature = read_signature("FrozenLake8x8-v1")
    assert get_defaults(signature).items() >= {
        ("map_name", "8x8"),
        ("is_slippery", True),
        ("max_episode_steps", 200),
    }
    assert not signature.accepts_other_arguments


def test_factory_function_is_described_without_being_called(workdir):
    (workdir / "factories.py").write_text(FACTORY_SOURCE)
    with use_module_search_path([workdir]):
        signature = read_signature("factories:make_env")
    assert get_defaults(signature) == {
        "size": None,
        "goal": {"__tuple__": [3, 3]},
        "wind": [0.0, 0.0],
        "walls": None,
        "api_key": "<str>",
        "reduce": "<mean>",
        "max_episode_steps": None,
    }
    assert [item.name for item in signature.parameters if item.is_required] == ["size"]
    assert [item.name for item in signature.parameters if item.is_container] == ["goal", "wind", "walls"]
    assert signature.accepts_other_arguments


def test_preprocessed_atari_game_lists_the_parameters_of_its_vector_env():
    names = get_defaults(read_signature("ALE/Pong-v5")).keys()
    assert "stack_num" in names
    assert not names & {"reward_clipping", "num_envs", "max_episode_steps"}
