"""The keys under which built-in classes are stored."""

import copy

import numpy as np
import pytest
import torch

import rltui
from rltui.agents.reinforce import Reinforce
from rltui.agents.state import Persistent, get_declared_attributes, get_unsaved_attributes
from rltui.checkpoints.io import read_sections, write_sections
from rltui.forks import agent_state
from rltui.training.trainer import Trainer
from tests.support.helpers import (
    ALL_ALGORITHMS,
    make_agent,
    resume_run,
    run_agent_steps,
    train_run,
    train_until_stopped,
)

SECTIONS = ("policy", "agent", "collector", "judge", "recorder", "best", "globals")
SHORT_RUN = {"steps": 200, "run": {"eval_interval": 100, "eval_episodes": 2, "final_episodes": 2}}


def find_persistent_objects(root):
    yield root
    for value in vars(root).values():
        if isinstance(value, Persistent):
            yield from find_persistent_objects(value)
    if isinstance(root, rltui.Policy):
        yield root.inputs.statistics


def make_trained_agent(algorithm, **settings):
    agent, collector = make_agent("CartPole-v1", algorithm, **settings)
    run_agent_steps(agent, collector, 100)
    return agent


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_every_attribute_is_declared_stored_or_unsaved(algorithm, monkeypatch):
    trainers, prepare = [], Trainer.prepare
    monkeypatch.setattr(Trainer, "prepare", lambda trainer: trainers.append(trainer) or prepare(trainer))
    train_run(
        "CartPole-v1",
        algorithm,
        **SHORT_RUN,
        agent={"baseline": "learned"} if algorithm == "reinforce" else {},
    )
    [trainer] = trainers
    for root in (trainer.agent, trainer.evaluator, trainer.recorder.training_statistics):
        for owner in find_persistent_objects(root):
            stored, unsaved = set(get_declared_attributes(owner).values()), get_unsaved_attributes(owner)
            # An optional part, such as a recurrent policy's states, defaults to a class attribute.
            assert vars(owner).keys() - unsaved == stored - {*dir(type(owner))}, type(owner).__name__


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_missing_or_unknown_key_raises_with_class_and_key(algorithm):
    for owner in find_persistent_objects(make_trained_agent(algorithm)):
        if isinstance(owner, rltui.Policy):
            state, load = owner.get_extra_state(), owner.set_extra_state
        else:
            state, load = owner.state_dict(), owner.load_state_dict
        class_name = type(owner).__name__
        assert state
        for key in state:
            with pytest.raises(rltui.InputError, match=f'{class_name}: key "{key}" is missing'):
                load({other_key: value for other_key, value in state.items() if other_key != key})
        with pytest.raises(rltui.InputError, match=f'{class_name}: key "extra" is unknown'):
            load(state | {"extra": 0})


@pytest.mark.parametrize(
    ("key_path", "class_name"),
    [
        ("agent.optimizer.momentum", "Optimizer"),
        ("judge.last_cost", "Evaluator"),
        ("recorder.evidence.peak", "TrainingStatistics"),
    ],
)
def test_resume_with_renamed_key_fails_and_keeps_checkpoint(key_path, class_name):
    run = train_until_stopped(10, "CartPole-v1", "a2c", **SHORT_RUN)
    state = sections = read_sections(run.checkpoint_path, *SECTIONS, to_tensor=torch.from_numpy)
    *parent_keys, key = key_path.split(".")
    for parent_key in parent_keys:
        state = state[parent_key]
    state["renamed"] = state.pop(key)
    write_sections(run.checkpoint_path, sections)
    contents = run.checkpoint_path.read_bytes()
    with pytest.raises(rltui.InputError):
        resume_run(run)
    assert run.read_state().error == (
        f'Cannot load the stored state of {class_name}: key "{key}" is missing, key "renamed" is unknown.'
    )
    assert run.checkpoint_path.read_bytes() == contents


def test_renamed_attributes_keep_their_stored_keys(monkeypatch):
    original = make_trained_agent("reinforce", baseline="moving-average", n_episodes=1)
    state, learned_state = copy.deepcopy(original.state_dict()), agent_state.copy_learned_state(original)
    renamed_keys = {"optimizer": "optimizer", "scaler": "reward_scaler", "average_return": "average_return"}
    assert state["average_return"] > 0

    def make_renamed_agent():
        agent = Reinforce(original.settings, original.task)
        for key, name in renamed_keys.items():
            setattr(agent, f"renamed_{key}", vars(agent).pop(name))
        return agent

    declaration = Reinforce.stored_attributes | {key: f"renamed_{key}" for key in renamed_keys}
    monkeypatch.setattr(Reinforce, "stored_attributes", declaration)
    resumed, forked = make_renamed_agent(), make_renamed_agent()
    resumed.load_state_dict(state)
    agent_state.load_optimizers(forked, learned_state)
    agent_state.load_reward_scale(forked, learned_state)
    for agent in (resumed, forked):
        assert agent.state_dict().keys() == state.keys()
        assert agent_state.copy_learned_state(agent).keys() == learned_state.keys()
        assert agent.renamed_average_return == state["average_return"]
        assert agent.renamed_scaler.scale == original.reward_scaler.scale
        np.testing.assert_array_equal(agent.renamed_optimizer.momentum, original.optimizer.momentum)
