import ast
import inspect
import pkgutil
import sys

import pytest

from rltui.config.algorithms import ALGORITHMS
from rltui.methods.listing import read_listing
from rltui.methods.rules import list_functions
from rltui.methods.usage import find_usage_lines
from tests.support.rules import list_variants


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_listed_methods_are_those_that_python_resolves(algorithm):
    agent_class = pkgutil.resolve_name(ALGORITHMS[algorithm].agent_import_path)
    names = {
        name for _, steps in list_variants(algorithm) for name in list_functions(steps) if ":" not in name
    }
    for name, definition in read_listing(algorithm, sorted(names)).functions.items():
        method = inspect.unwrap(getattr(agent_class, name))
        assert definition.import_path == f"{method.__module__}:{method.__qualname__}"


def test_missing_function_is_reported_and_others_are_listed():
    listing = read_listing("dqn", ["compute_nothing", "returns:compute_nothing", "compute_loss"])
    assert list(listing.functions) == ["compute_loss"]
    assert len(listing.problems) == 2
    assert listing.problems[0] == "The rule refers to compute_nothing, which is no longer in the source."


@pytest.mark.parametrize(
    ("header", "base", "expected"),
    [
        ("import rltui", "rltui.PPO", "ppo"),
        ("import rltui as rl", "rl.A2C", "a2c"),
        ("from rltui import SAC as Base", "Base", "sac"),
        ("import rltui.agents.dqn", "rltui.agents.dqn.DQN", "dqn"),
        ("import rltui\nBase = rltui.TD3", "Base", "td3"),
        ("import abc, rltui", "abc.ABC, rltui.Reinforce", "reinforce"),
        ("import rltui", "rltui.Agent", None),
        ("from ... import Base", "Base", None),
        ("A = B\nB = A", "A", None),
        ("", "Mine, make_base()", None),
    ],
)
def test_base_algorithm_is_found_without_running_module(tmp_path, header, base, expected):
    write_files(tmp_path, {"mine.py": f"{header}\nraise SystemExit\nclass Mine({base}): pass\n"})
    listing = read_listing("mine:Mine", [], [tmp_path])
    assert (listing.base_algorithm, listing.problems) == (expected, [])
    assert [definition.import_path for definition in listing.user_classes] == ["mine:Mine"]
    assert "mine" not in sys.modules


def test_user_base_classes_are_listed_through_relative_imports(tmp_path):
    files = {
        "lab/__init__.py": "from .final import Final",
        "lab/final.py": "from . import shared\nclass Final(shared.Shared): pass",
        "lab/shared.py": "import rltui\nclass Shared(rltui.PPO): pass",
    }
    write_files(tmp_path, files)
    listing = read_listing("lab:Final", ["compute_loss"], [tmp_path])
    assert [definition.qualified_name for definition in listing.definitions] == [
        "Final",
        "Shared",
        "PPO.compute_loss",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\nclass Mine(", "mine.py, line 2: '(' was never closed."),
        (b"Mine = type('Mine', (), {})", "Cannot find a class statement for mine:Mine"),
        (b"def Mine(): pass", "Cannot find a class statement for mine:Mine"),
        (b"\n\n\nx = '\xff'", "Cannot read mine.py"),
        (b"\0", "mine.py: "),
        (b"#" * 1_000_001, "larger than 1,000,000 bytes"),
    ],
    ids=["syntax", "dynamic", "function", "encoding", "binary", "large"],
)
def test_unreadable_agent_is_reported(tmp_path, content, expected):
    (tmp_path / "mine.py").write_bytes(content)
    [problem] = read_listing("mine:Mine", [], [tmp_path]).problems
    assert expected in problem


USAGE_SOURCE = """\
def update(self, loss: Tensor, tau: float):
    limit, count = self.now(self.settings.clip_range), 3
    ratio = clamp(loss, limit)  # clip_range
    other.clip_range = ratio * count
    self.weights.lerp_(source, tau)
    return settings.loss, batch.discounts
"""


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("clip_range", {2, 3}), ("tau", {5}), ("loss", {6}), ("gamma", {6}), ("n_steps", set())],
)
def test_usage_follows_variables_and_ignores_unrelated_names(setting, expected):
    assert find_usage_lines(ast.parse(USAGE_SOURCE), setting) == expected
