"""Starting groups from the app, with real workers."""

import pytest

from rltui.sweeps.store import list_groups
from rltui.tui.main import format_reattach_message

pytestmark = pytest.mark.usefixtures("mock_env_probes")

SHORT_RUN_OVERRIDES = {
    "run.total_steps": 600,
    "run.final_episodes": 2,
    "run.eval_episodes": 1,
    "run.eval_interval": 600,
}
SWEEP_TOML = 'preset = "cartpole-a2c"\nseeds = 1\n[grid]\nagent.gamma = [0.5, 0.9]\n'


@pytest.fixture
def launches(monkeypatch, stored_runs):
    """Mock the launch functions to return a stored group or run. Return the list of recorded calls."""
    calls = []
    run = stored_runs.create_evaluated_run("mock.s0", 5)
    group = stored_runs.create_group("mock", {"only": [run]})

    def mock_launch_function(name, result):
        async def launch(*arguments, **options):
            calls.append((name, arguments, options))
            return result

        module = {"launch_run": "launch.local", "launch_job": "launch.slurm"}.get(name, "sweeps.launch")
        monkeypatch.setattr(f"rltui.{module}.{name}", launch)

    for name, result in (("launch_sweep", group), ("launch_job", run), ("launch_run", run)):
        mock_launch_function(name, result)
    return calls


async def test_seed_count_launches_group_that_can_be_extended(open_app, stored_runs):
    async with open_app(overrides=SHORT_RUN_OVERRIDES | {"run.seed": 7}) as driver:
        await driver.edit_setting("group.seeds", "2")
        await driver.press_keys("t")
        await driver.wait_for_text("cartpole-a2c-1 · finished · 2/2 runs", "A cartpole-a2c-1 2 ")
        await driver.press_keys("plus")
        await driver.wait_for_text("run.total_steps per run")
        await driver.press_keys("enter")
        [snapshot] = list_groups(stored_runs.store).snapshots
        await driver.wait_until(
            lambda: all(member.run.read_state().steps >= 1200 for member in snapshot.members)
        )
    assert [(m.seed, m.run.read_state().total_steps) for m in snapshot.members] == [(7, 1200), (8, 1200)]


async def test_invalid_seed_count_blocks_launch_and_leaves_preset_unchanged(open_app, stored_runs):
    async with open_app() as driver:
        await driver.edit_setting("group.seeds", "0")
        await driver.press_keys("t")
        await driver.wait_for_text("seeds = 0: must be at least 1")
        assert not driver.draft.get_changed_keys()
        await driver.press_keys("u")
        await driver.wait_for_text("seeds 1")
    assert stored_runs.store.list_runs().snapshots == []


async def test_study_is_launched_by_name(open_app, launches):
    async with open_app() as driver:
        await driver.pick_choice("g", "variance", "variance-ladder")
        await driver.wait_for_text("Train the 60 runs of variance-ladder?")
        await driver.press_keys("y")
        await driver.wait_for_text("A only")
    [(_, (path, _), options)] = launches
    assert (path.endswith("studies/variance-ladder.toml"), options) == (True, {"name": None, "slurm": None})


async def test_sweep_file_and_form_config_are_submitted_to_slurm(open_app, launches, workdir):
    (workdir / "mine.toml").write_text(SWEEP_TOML)
    async with open_app() as driver:
        await driver.pick_choice("g", "./mine", "mine.toml")
        await driver.press_keys("s")
        await driver.paste_text("time=1")
        await driver.wait_for_text("at least 5 minutes")
        await driver.press_keys("ctrl+u")
        await driver.paste_text("time=2h partition=gpu gpus=1")
        await driver.press_keys("enter")
        await driver.wait_for_text("A only")
        await driver.press_keys("escape", "T")
        await driver.wait_for_text("time=2h partition=gpu gpus=1")
        await driver.press_keys("enter")
        await driver.wait_for_text("mock.s0 · finished")
    (_, _, options), (name, (_, _, slurm), _) = launches
    assert (name, slurm) == ("launch_job", options["slurm"])
    assert (slurm.minutes, slurm.gpus, slurm.sbatch) == (120, 1, {"partition": "gpu"})


async def test_invalid_sweep_file_shows_error(open_app, workdir):
    (workdir / "mine.toml").write_text(SWEEP_TOML.replace("seeds", "seads"))
    async with open_app() as driver:
        await driver.pick_choice("g", "./mine", "mine.toml")
        await driver.press_keys("y")
        await driver.wait_for_text("Not started", "seads")


async def test_learning_rate_that_reaches_zero_early_shows_warning(open_app, launches):
    async with open_app(overrides={"agent.learning_rate": "0.01 to 0", "run.schedule_steps": 10}) as driver:
        await driver.press_keys("t")
        await driver.wait_for_text("The learning rate is 0 from step 10 of")


def test_reattach_message_lists_live_group_instead_of_its_runs(stored_runs):
    stored_runs.create_group(
        "pair", {"": [stored_runs.create_run("pair.s0"), stored_runs.create_run("pair.s1")]}, kind="seeds"
    )
    assert (
        format_reattach_message(stored_runs.store, None)
        == "pair is still running. To return: rltui attach pair\n"
    )
