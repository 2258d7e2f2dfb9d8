import shutil

import pytest

from rltui.config.draft import ConfigDraft
from rltui.sweeps.directory import Group
from rltui.sweeps.models import GroupState
from rltui.tui.terminal import TerminalCapabilities

pytestmark = pytest.mark.usefixtures("mock_env_probes")


@pytest.fixture
def sweep(stored_runs):
    high_gamma_runs = stored_runs.create_seed_runs(
        "far", [500, 500, 420, 200, 300], [400, 700, 900], {"agent.gamma": 0.99}
    )
    low_gamma_runs = stored_runs.create_seed_runs("near", [100] * 5, settings={"agent.gamma": 0.5})
    for run in high_gamma_runs:
        stored_runs.append_history(run, "updates", [{"step": step, "[b]odd": -7000} for step in (1, 1000)])
    return stored_runs.create_group(
        "gammas", {"far": high_gamma_runs, "[/x]": low_gamma_runs}, settings={"far": {"agent.gamma": 0.987}}
    )


def get_chart_text(driver):
    return "".join(
        row for row in driver.text.splitlines() if any(mark in row[:12] for mark in "┤") or "  │" in row[:12]
    )


async def test_chart_switches_axis_and_metric_and_hides_rows(open_app, sweep):
    async with open_app(initial_entry=sweep, initial_text="by steps") as driver:
        await driver.wait_for_text(
            "A far 5 407 [", "3/5 900 [400, inf] 0.9 s reference 0.99", "B [/x] 5 100 [100, 100] 0/5"
        )
        assert {"A", "B"} <= set(get_chart_text(driver))
        await driver.press_keys("space")
        await driver.wait_for_text("- far")
        assert {"A", "B"} & set(get_chart_text(driver)) == {"B"}
        await driver.press_keys("space", "a")
        await driver.wait_for_text("by seconds", " 1.8 ")
        await driver.press_keys("a")
        await driver.wait_for_text("by episodes")
        await driver.pick_choice("m", "[b]odd")
        await driver.wait_for_text("[b]odd · by episodes", "-6000 ┤")
        assert not driver.has_text("target")


async def test_bands_are_drawn_as_characters_without_256_colors(open_app, sweep):
    terminal = TerminalCapabilities(supports_unicode=False, supports_256_colors=False)
    async with open_app(initial_entry=sweep, terminal=terminal, size=(80, 24), initial_text=":::") as driver:
        assert driver.text.isascii()
        # The other arm's seeds have equal returns, so its band has zero height.
        await driver.press_keys("b", "down")
        await driver.wait_for_text_absent(":::")


async def test_maximize_enlarges_chart_and_shows_only_selected_row(open_app, sweep):
    async with open_app(initial_entry=sweep, size=(80, 24), initial_text="A far") as driver:
        initial_length = len(get_chart_text(driver))
        await driver.press_keys("down", "z")
        await driver.wait_until(lambda: driver.has_text("B [/x] 5") and not driver.has_text("A far"))
        await driver.wait_until(lambda: len(get_chart_text(driver)) > initial_length)


async def test_long_table_scrolls_and_chart_stays_visible(open_app, stored_runs):
    group = stored_runs.create_group(
        "many", {f"arm {n}": stored_runs.create_seed_runs(f"arm{n}", [40 * n + 20]) for n in range(12)}
    )
    async with open_app(initial_entry=group, size=(80, 24), initial_text="A arm 0") as driver:
        await driver.wait_for_text("0 ┤")
        assert "L" not in get_chart_text(driver)
        await driver.press_keys(*["down"] * 11)
        await driver.wait_for_text("- arm 11 1 460", "About many")
        await driver.wait_until(lambda: "L" in get_chart_text(driver))


async def test_search_can_be_stopped_before_its_first_trial(open_app, stored_runs):
    group = stored_runs.create_group("early", {"trial 1": [stored_runs.create_run("trial")]}, kind="search")
    group.write_state(GroupState())
    async with open_app(initial_entry=group, initial_text="Waiting for the first runs.") as driver:
        await driver.press_keys("x")
        await driver.wait_until(group.get_command_path("stop").exists)


async def test_live_group_refreshes_and_accepts_pause_and_stop(open_app, stored_runs):
    done, live = (
        stored_runs.create_evaluated_run("done", 300),
        stored_runs.create_evaluated_run("live", 300, status="running", steps=100),
    )
    group = stored_runs.create_group("pair", {"": [done, live]}, kind="seeds")
    async with open_app(initial_entry=group, initial_text="pair · running · 1/2 runs") as driver:
        await driver.wait_for_text("A pair 1/2 0/2", "not all seeds")
        await driver.press_keys("p")
        await driver.wait_until(live.get_command_path("pause").exists)
        await driver.press_keys("x")
        await driver.wait_until(live.get_command_path("stop").exists)
        stored_runs.update_state(live, status="failed", error="It [b]broke.")
        await driver.wait_for_text("1/2, 1 failed 155 [10, 300]*", "live: It [b]broke.")
        await driver.press_keys("d")
        await driver.wait_for_text("done: finished, score 300", "live: failed")


async def test_row_opens_run_and_c_returns_to_comparison(open_app, sweep):
    async with open_app(initial_entry=sweep, initial_text="A far") as driver:
        await driver.pick_choice("enter", "s2", "far.s2 finished, score 420, solved at 900")
        await driver.wait_for_text("2 far.s2 · finished")
        await driver.press_keys("c")
        await driver.wait_for_text("A far")


async def test_best_arm_is_saved_as_preset(open_app, sweep):
    async with open_app(initial_entry=sweep, initial_text="w save winner") as driver:
        await driver.press_keys("w")
        await driver.wait_for_text("Save far as a preset")
        await driver.press_keys("enter")
        await driver.wait_for_text("Saved")
    assert ConfigDraft.open("gammas-winner").to_config().agent.gamma == 0.987


async def test_baseline_is_evaluated_and_added_to_table(open_app, stored_runs):
    run = stored_runs.create_evaluated_run("mine", 300)
    async with open_app(initial_entry=run) as driver:
        await driver.wait_for_text("mine · finished")
        await driver.press_keys("c")
        await driver.wait_for_text("A mine")
        await driver.press_keys("v", "enter")
        await driver.wait_for_text("B random baseline 2")
        assert "B" in get_chart_text(driver)


async def test_group_renamed_while_displayed_is_shown_and_controlled_under_new_name(open_app, stored_runs):
    run = stored_runs.create_evaluated_run("live", 300, status="running", steps=100)
    group = stored_runs.create_group("before", {"only": [run]})
    async with open_app(initial_entry=group, initial_text="before · running") as driver:
        renamed = Group(group.path.rename(group.path.with_name("after")))
        await driver.wait_for_text("after · running", "A only")
        await driver.press_keys("x")
        await driver.wait_until(renamed.get_command_path("stop").exists)
        await driver.wait_until(run.get_command_path("stop").exists)


async def test_group_removed_while_displayed_shows_error(open_app, sweep):
    async with open_app(initial_entry=sweep, initial_text="A far") as driver:
        shutil.rmtree(sweep.path)
        await driver.wait_for_text("gammas is no longer at")
        await driver.press_keys("enter", "d", "w", "escape")
        await driver.wait_for_text("1 Setup")


async def test_repeated_compare_action_opens_one_screen(open_app, stored_runs):
    async with open_app(
        initial_entry=stored_runs.create_trained_run("run"), initial_text="c compare"
    ) as driver:
        for _ in range(2):
            await driver.app.main_screen.run_action("compare")
        await driver.wait_for_text("by steps", "A run")
        await driver.press_keys("escape")
        await driver.wait_for_text("1 Setup")
