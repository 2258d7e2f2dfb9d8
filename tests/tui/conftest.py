import time
from contextlib import asynccontextmanager

import pytest

from rltui.config import presets
from rltui.config.draft import ConfigDraft
from rltui.envs.catalog import CatalogEntry
from rltui.envs.parameters import EnvParameter, EnvSignature
from rltui.errors import InputError, InputProblem
from rltui.tui.app import TrainerApp
from rltui.tui.dialogs import env_picker
from rltui.tui.form import probes
from tests.support.app_driver import AppDriver
from tests.support.stored_runs import CARTPOLE_INFO, StoredRuns

PENDULUM_INFO = CARTPOLE_INFO.model_copy(
    update={
        "id": "Pendulum-v1",
        "action_space": "Box(-2, 2, (1,))",
        "discrete_actions": False,
        "threshold": None,
    }
)
CARTPOLE_SIGNATURE = EnvSignature(
    constructor_name="CartPoleEnv", parameters=[EnvParameter(name="sutton_barto_reward", default=False)]
)
ENV_INFOS = {env.id: env for env in (CARTPOLE_INFO, PENDULUM_INFO)}

PRESET_TEMPLATE = """\
description = "{description}"

[env]
id = "CartPole-v1"

[agent]
algorithm = "{algorithm}"
learning_rate = 3e-3  # Found by hand.
gamma = 0.99
n_steps = 16
{extra_toml}
[run]
total_steps = 100_000
"""
# Explicit values, so that snapshots do not depend on the defaults.
A2C_SETTINGS_TOML = """\
gae_lambda = 0.9
net_arch = [64, 64]
activation_fn = "relu"
normalize_observations = true
reward_scale = 0.1
optimizer = "adam"
max_grad_norm = 0.5
critic_learning_rate = 0.01
vf_coef = 0.5
normalize_advantage = true
ent_coef = 0
log_std_init = -0.5
"""


@pytest.fixture(autouse=True)
def deterministic_environment(tmp_path, monkeypatch):
    """Show paths as ~/... and times in UTC, and replace the built-in presets with two fixed ones."""
    builtin_directory = tmp_path / "builtin"
    builtin_directory.mkdir()
    for algorithm, extra_toml in (("a2c", A2C_SETTINGS_TOML), ("dqn", "")):
        text = PRESET_TEMPLATE.format(
            description=f"{algorithm.upper()} on CartPole", algorithm=algorithm, extra_toml=extra_toml
        )
        (builtin_directory / f"cartpole-{algorithm}.toml").write_text(text)
    monkeypatch.setattr(presets, "BUILTIN_PRESETS_DIRECTORY", builtin_directory.resolve())
    monkeypatch.setattr(presets, "MEASUREMENTS_PATH", builtin_directory / "measured.json")
    presets.MEASUREMENTS_PATH.write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (
        "XDG_CONFIG_HOME",
        "NO_COLOR",
        "COLORTERM",
        "RLTUI_ASCII",
        "RLTUI_LOW_BANDWIDTH",
        "COLUMNS",
        "LINES",
    ):
        monkeypatch.delenv(name, raising=False)
    with monkeypatch.context() as timezone_patch:
        timezone_patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(autouse=True)
def short_poll_intervals(monkeypatch):
    for name in (
        "runs.stream.IDLE_POLL_SECONDS",
        "tui.screens.main.run_monitor.OUTPUT_POLL_SECONDS",
        "tui.screens.runs.screen.REFRESH_SECONDS",
        "tui.screens.compare.screen.REFRESH_SECONDS",
    ):
        monkeypatch.setattr(f"rltui.{name}", 0.1)


@pytest.fixture
def mock_env_probes(monkeypatch):
    """Serve ENV_INFOS without a subprocess. Return the list that collects the probed env ids."""
    probed_ids = []

    async def probe_env(env):
        probed_ids.append(env.id)
        if env.id not in ENV_INFOS:
            raise InputError(InputProblem("env.id", f'There is no env "{env.id}".'))
        return ENV_INFOS[env.id]

    async def probe_signature(env):
        return CARTPOLE_SIGNATURE

    async def list_envs():
        return [CatalogEntry(id=env_id, summary="A task") for env_id in ENV_INFOS]

    monkeypatch.setattr(probes, "probe_env", probe_env)
    monkeypatch.setattr(probes, "probe_signature", probe_signature)
    monkeypatch.setattr(env_picker, "list_envs", list_envs)
    return probed_ids


@pytest.fixture
def stored_runs():
    stored = StoredRuns()
    yield stored
    stored.close()


@pytest.fixture
def write_preset(workdir):
    def write(
        name="mine", description="Mine", algorithm="a2c", extra_toml="", directory=None, env="CartPole-v1"
    ):
        path = (directory or presets.get_user_presets_directory()) / f"{name}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        text = PRESET_TEMPLATE.format(description=description, algorithm=algorithm, extra_toml=extra_toml)
        path.write_text(text.replace("CartPole-v1", env))
        return path

    return write


@pytest.fixture
def make_app(stored_runs):
    def make(preset="cartpole-a2c", overrides=None, **options):
        return TrainerApp(
            ConfigDraft.open(preset, overrides), stored_runs.store, **{"prewarm_worker": False, **options}
        )

    return make


@pytest.fixture
def open_app(make_app):
    @asynccontextmanager
    async def open_driver(*arguments, size=(120, 40), initial_text="Preset", **options):
        async with make_app(*arguments, **options).run_test(size=size, notifications=True) as pilot:
            driver = AppDriver(pilot)
            await driver.wait_for_text(initial_text)
            yield driver

    return open_driver
