"""Reading sweep files."""

import re
from pathlib import Path

import pytest

from rltui.cli.group_summary import format_sweep_plan
from rltui.config.presets import get_user_presets_directory
from rltui.config.secrets import REDACTED
from rltui.config.tuple_encoding import decode_tuples
from rltui.errors import InputError
from rltui.runs.store import RunStore
from rltui.sweeps.parser import list_sweeps, load_sweep
from rltui.sweeps.spec import build_arm_config

SWEEPS_GUIDE = (Path(__file__).parents[2] / "docs/guide/sweeps.md").read_text(encoding="utf-8")


def test_arms_are_crossed_with_the_grid_and_may_have_their_own_preset(write_sweep):
    sweep = load_sweep(
        write_sweep("""
            seeds = [7, 3]
            [set]
            env.kwargs.fault = "1"
            [[arms]]
            label = "mine"
            [[arms]]
            preset = "cartpole-ppo"
            [grid]
            "agent.gamma" = [0.5, 0.9]
        """),
        {"run.total_steps": "1k"},
    )
    configs = {arm.label: build_arm_config(sweep, arm) for arm in sweep.arms}
    assert {label: (config.agent.algorithm, config.agent.gamma) for label, config in configs.items()} == {
        "mine, gamma=0.5": ("a2c", 0.5),
        "mine, gamma=0.9": ("a2c", 0.9),
        "cartpole-ppo, gamma=0.5": ("ppo", 0.5),
        "cartpole-ppo, gamma=0.9": ("ppo", 0.9),
    }
    assert all(
        config.run.total_steps == 1000 and config.env.kwargs == {"fault": "1"} for config in configs.values()
    )
    assert (sweep.seeds, sweep.run_count) == ([7, 3], 8)


def test_lenient_sweep_file_resolves_preset_in_its_directory(tmp_path, monkeypatch):
    path = Path("typed.toml").absolute()
    path.write_bytes(
        b"\xef\xbb\xbfpreset = blocking\r\nseeds = '2'\r\nobjective = Steps\r\n[grid]\r\nagent.n_steps = [1]"
    )
    monkeypatch.chdir(tmp_path)
    sweep = load_sweep(path)
    assert (sweep.seeds, sweep.objective.name, sweep.objective.maximize) == ([0, 1], "steps", False)
    assert build_arm_config(sweep, sweep.arms[0]).env.id == "my_env:BlockingEnv"


def test_each_problem_is_reported_once_before_launch(run_cli, write_sweep):
    sweep = write_sweep("""
        seed = 3
        objective = "scor"
        [set]
        agent.learing_rate = 0.1
        run.seed = 4
        [[arms]]
        label = "same"
        [[arms]]
        label = "same"
        [[arms]]
        label = "wrong"
        agent.n_steps = 1.5
        [grid]
        agent.gamma = [0.9]
        agent.ent_coef = 0.1
    """)
    lines = run_cli("sweep", sweep).assert_input_error().splitlines()
    expected = [
        'no key "seed". Did you mean "seeds"?',
        'Did you mean "score"?',
        "agent.ent_coef = 0.1: must be a list",
        '2 arms have the label "same, gamma=0.9"',
        "run.seed cannot be set in a sweep",
        'Did you mean "learning_rate"?',
        'in "wrong, gamma=0.9", agent.n_steps = 1.5: must be an integer',
    ]
    assert [[fragment in line for line in lines].count(True) for fragment in expected] == [1] * len(lines)
    assert all(line.startswith("study.toml: ") for line in lines) and RunStore().list_names() == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no setting is varied"),
        ("grid = 3", "grid is a table"),
        ("[arms]\nlabel = 'a'", "write [[arms]]"),
        ("seeds = [1, 1]\n[grid]\nagent.gamma = [1]", "distinct seeds"),
        ("[grid]\nagent.gamma = [1]\nseeds = 3", "belongs at the top"),
        ("[grid]\nagent.gamma = [1]\n'agent.gamma' = [0]", "agent.gamma is given twice"),
        ("[grid]\nagent.gamma = [2020-01-01]", "can only store"),
        ("[grid]\nagent.gamma = [0,9]", "gamma = 9"),
        ("goal = 'minimize'\n[grid]\nagent.gamma = [1]", "goal applies only to an info/ objective"),
        ("[[arms]]\nagent.gamma = 1\n[grid]\nagent.gamma = [1]", "both by an arm and by the grid"),
        ("[[arms]]\npreset = 'cartpole-dq'", '"cartpole-dqn"'),
        ("[search]\ntrials = 3", "needs [ranges]"),
        ("[ranges]\nagent.gamma = { low = 0.9, high = 1.2 }", "gamma = 1.2: must be"),
        ("[ranges]\nagent.gamma = { min = 0.5, max = 0.9 }", "{ low = 0.1, high = 0.9 }"),
        ("[ranges]\nagent.gamma = { low = 0.9, high = 0.5 }", "low must be below high"),
        ("[ranges]\nagent.gamma = { low = 0, high = 1, log = true }", "above 0"),
        ("[ranges]\nagent.gamma = [1]\n[grid]\nagent.n_steps = [1]", "cannot also have"),
        ("[search]\ntrials = 500\n[ranges]\nagent.gamma = [1]", "1,505 runs"),
    ],
)
def test_invalid_sweep_file_raises_specific_error(text, message, write_sweep):
    with pytest.raises(InputError, match=re.escape(message)):
        load_sweep(write_sweep(text))


def test_oversized_grid_is_rejected_with_its_run_count(write_sweep):
    axes = "\n".join(f"env.kwargs.k{number} = {list(range(10))}" for number in range(12))
    with pytest.raises(InputError, match=r"3,000,000,000,000 runs .* limit for a group is 1,000"):
        load_sweep(write_sweep(f"[grid]\n{axes}"))


def test_env_dependent_problems_are_reported_before_launch(run_cli, write_sweep):
    message = run_cli(
        "sweep", write_sweep('objective = "steps"\n[[arms]]\n[[arms]]\nenv.kwargs.pai = 1')
    ).assert_input_error()
    assert "needs run.target_return" in message and 'in "pai=1"' in message
    assert RunStore().list_names() == []


def test_check_option_describes_runs_without_launching(run_cli, write_sweep):
    grid = run_cli("sweep", write_sweep("[grid]\nagent.n_steps = [1, 2]"), "--check", "--seeds", 4)
    assert "8 runs: 2 arms each on 4 seeds" in grid.stdout and "agent.n_steps=2" in grid.stdout
    search = write_sweep("[ranges]\nagent.gamma = { low = 0.5, high = 0.9 }")
    assert run_cli("sweep", search, "--check", "--json").json["total"] == 65
    assert (
        "is varied by the sweep, so --set cannot"
        in run_cli("sweep", search, "--check", "--set", "agent.gamma=1").assert_input_error()
    )
    assert RunStore().list_names() == []


def test_user_sweeps_are_listed_before_builtin_sweeps(run_cli):
    builtin_entries = list_sweeps()
    assert builtin_entries and all(
        entry.is_builtin and entry.description and not entry.error for entry in builtin_entries
    )
    (get_user_presets_directory() / "sweeps").mkdir(parents=True)
    (get_user_presets_directory() / "sweeps/invalid.toml").write_text("seeds = 0")
    first, *rest = run_cli("sweeps", "--json").json
    assert (first["name"], len(rest)) == ("invalid", len(builtin_entries)) and "seeds = 0" in first["error"]
    assert [*first] == ["name", "path", "shipped", "description", "runs", "error", "study"]
    assert "is a preset" in run_cli("sweep", "blocking.toml").assert_input_error()


def test_guide_examples_load():
    examples = re.findall(r"```toml\n(.*?)```", SWEEPS_GUIDE, re.DOTALL)
    for example in examples:
        Path("example.toml").write_text(example)
        assert load_sweep("example.toml").run_count > 1
    assert examples


def get_arm_kwargs(sweep):
    return [decode_tuples(build_arm_config(sweep, arm).env.kwargs) for arm in sweep.get_arms_to_check()]


@pytest.mark.parametrize("table", ["grid", "ranges"])
def test_tuples_are_single_values_in_grids_and_search_choices(write_sweep, table):
    path = write_sweep(f"""
        [set]
        env.kwargs.start = (0, 0)
        agent.net_arch = (8, 4)
        [{table}]
        env.kwargs.goal = [(1, 2), [1, 2]]
    """)
    sweep = load_sweep(path, {"env.kwargs.size": "(4,)"})
    shared = {"start": (0, 0), "size": (4,)}
    assert get_arm_kwargs(sweep) == [{**shared, "goal": (1, 2)}, {**shared, "goal": [1, 2]}]
    assert build_arm_config(sweep, sweep.get_arms_to_check()[0]).agent.net_arch == [8, 4]


def test_unquoted_env_arguments_in_arms_keep_their_types(write_sweep):
    sweep = load_sweep(
        write_sweep("""
            [[arms]]
            env.kwargs.goal = (1, 2)
            [[arms]]
            label = (no) slipping
            env.kwargs.is_slippery = False
        """)
    )
    assert [arm.label for arm in sweep.arms] == ["goal=(1, 2)", "(no) slipping"]
    assert get_arm_kwargs(sweep) == [{"goal": (1, 2)}, {"is_slippery": False}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\nenv.kwargs.goal = (1, 2)", r"goal = \(1, 2\): must be a list"),
        ("[[arms]]\nenv.kwargs.goal = (1., 2.)", "is not valid TOML"),
    ],
)
def test_misplaced_or_malformed_tuple_is_rejected(write_sweep, text, message):
    with pytest.raises(InputError, match=message):
        load_sweep(write_sweep(text))


@pytest.mark.parametrize(
    "table",
    [
        "[grid]\nenv.kwargs.api_key = ['hunter1', 'hunter2']",
        "[[arms]]\nenv.kwargs.url = 'db://me:hunter1@host'\n[[arms]]\nenv.kwargs.url = 'db://me:hunter2@host'",
        "[ranges]\nenv.kwargs.api_key = ['hunter1', 'hunter2']",
    ],
    ids=["grid", "arms", "search"],
)
def test_secrets_are_redacted_in_labels_and_in_the_printed_plan(write_sweep, table):
    sweep = load_sweep(write_sweep(table))
    labels = [arm.label for arm in sweep.get_arms_to_check()]
    assert len(set(labels)) == 2
    for text in (repr(labels), format_sweep_plan(sweep)):
        assert REDACTED in text and "hunter" not in text
    assert all(f"hunter{number}" in repr(kwargs) for number, kwargs in enumerate(get_arm_kwargs(sweep), 1))


def test_number_and_string_with_equal_text_get_distinct_labels(write_sweep):
    sweep = load_sweep(write_sweep('[grid]\nenv.kwargs.tag = [8, "8", 9]'))
    assert [arm.label for arm in sweep.arms] == ["tag=8 #1", "tag=8 #2", "tag=9"]


def test_cuda_graphs_in_a_sweep_file_becomes_capture(write_sweep):
    sweep = load_sweep(write_sweep("[grid]\nrun.cuda_graphs = [false, true]"))
    assert [build_arm_config(sweep, arm).run.capture for arm in sweep.arms] == [False, True]
    sweep = load_sweep(write_sweep("[set]\nrun.cuda_graphs = false\n[grid]\nagent.gamma = [0.9]"))
    assert not build_arm_config(sweep, sweep.arms[0]).run.capture


def test_network_settings_keep_their_structure_and_types(write_sweep):
    path = write_sweep("""
        [set]
        agent.features_extractor_class = "mine:Encoder"
        agent.features_extractor_kwargs = { name = "1" }
        [[arms]]
        agent.net_arch = { pi = [8], vf = [4] }
    """)
    sweep = load_sweep(path, {"agent.features_extractor_kwargs.size": "8"})
    agent = build_arm_config(sweep, sweep.arms[0]).agent
    assert (agent.net_arch, agent.features_extractor_kwargs) == (
        {"pi": [8], "vf": [4]},
        {"name": "1", "size": 8},
    )
