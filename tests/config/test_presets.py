import pytest

from rltui.config.draft import ConfigDraft
from rltui.config.presets import (
    BUILTIN_PRESETS_DIRECTORY,
    DEFAULT_PRESET,
    find_preset,
    get_preset_paths,
    get_user_presets_directory,
    load_preset,
    resolve_preset_save_path,
)
from rltui.errors import InputError

PRESET_TEXT = 'description = "Élan"\n\n[env]\nid = "CartPole-v1"\n\n[agent]\nalgorithm = "a2c"\ngamma = 0.9\n'
VALUES = {"description": "Élan", "env.id": "CartPole-v1", "agent.algorithm": "a2c", "agent.gamma": 0.9}


@pytest.mark.parametrize("path", sorted(BUILTIN_PRESETS_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_builtin_preset_is_valid_described_and_named_for_its_algorithm(path):
    config = ConfigDraft.open(path.stem).to_config()
    assert config.description
    assert path.stem.endswith(f"-{config.agent.algorithm}")


def test_default_preset_is_builtin():
    assert load_preset(DEFAULT_PRESET).is_builtin


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PRESET_TEXT,
        PRESET_TEXT.replace("\n", "\r\n"),
        PRESET_TEXT.replace("\n", " \t\n  "),
        PRESET_TEXT.replace(" ", "\xa0"),
        PRESET_TEXT.rstrip(),
        "format = 1\n" + PRESET_TEXT,
        'description = "Élan"\nenv.id = "CartPole-v1"\nagent = { algorithm = "a2c", gamma = 0.9 }\n',
    ],
    ids=["bom", "crlf", "spaces", "no-break-spaces", "no-last-newline", "format", "dotted-and-inline"],
)
def test_formatting_variants_load_the_same_values(write_file, text):
    assert load_preset(write_file(text)).values == VALUES


@pytest.mark.parametrize(
    "name_or_path", ["~/mes réglages/à moi.toml", " mes réglages/à moi.toml ", "mes réglages/à moi"]
)
def test_path_may_contain_spaces_accents_and_tilde(write_file, workdir, monkeypatch, name_or_path):
    monkeypatch.setenv("HOME", str(workdir))
    write_file(PRESET_TEXT, "mes réglages/à moi.toml")
    assert load_preset(name_or_path).values == VALUES


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (PRESET_TEXT + "#" * 1_000_000, "limit of 1 MB"),
        (PRESET_TEXT.encode("utf-16"), "not UTF-8"),
        ("format = 3\n" + PRESET_TEXT, "has format 3; this rltui reads up to 2. Upgrade"),
        (PRESET_TEXT + "[run\n", r"line 9 is not valid TOML .*: \[run$"),
        (PRESET_TEXT + "net_arch = [64\nn_steps = 4\n", r"line 10 .*Unclosed array\): n_steps = 4$"),
        (PRESET_TEXT + "[env]\n", "line 9 .* twice"),
        ("env:\n  id: CartPole-v1\n", "line 1 is not valid TOML"),
        ("x = " + "[" * 5000, "nested too deeply"),
    ],
    ids=["huge", "utf-16", "newer", "header", "unclosed", "duplicate-table", "yaml", "deep"],
)
def test_unreadable_file_is_rejected_with_name_and_cause(write_file, contents, message):
    with pytest.raises(InputError, match=f"^mine.toml.*{message}"):
        load_preset(write_file(contents))


def test_user_preset_shadows_builtin_preset(write_file, builtin_presets_directory):
    assert find_preset("Pole-A2C") == builtin_presets_directory / "pole-a2c.toml"
    user_path = write_file(PRESET_TEXT, get_user_presets_directory() / "pole-a2c.toml")
    assert find_preset("pole-a2c") == user_path


def test_file_in_working_directory_shadows_named_preset(write_file, builtin_presets_directory):
    local_path = write_file(PRESET_TEXT, "pole-a2c.toml")
    assert find_preset("pole-a2c.toml") == local_path


def test_exact_name_takes_precedence_over_case_insensitive_match(write_file):
    paths = [
        write_file(PRESET_TEXT, get_user_presets_directory() / name) for name in ("Fast.toml", "fast.toml")
    ]
    assert [find_preset("Fast").samefile(paths[0]), find_preset("fast").samefile(paths[1])] == [True, True]


def test_hidden_files_are_not_presets(write_file, builtin_presets_directory):
    write_file(b"\x00\x05", get_user_presets_directory() / "._mine.toml")
    assert list(get_preset_paths()) == ["pole-a2c", "pole-dqn", "swing-dqn"]


@pytest.mark.parametrize(
    ("name_or_path", "hint"),
    [
        ("pole-a3c", 'Did you mean "pole-a2c"'),
        ("x" * 500, "rltui presets"),
        ("~nobody-here/a", "rltui presets"),
    ],
    ids=["typo", "long", "no-such-user"],
)
def test_missing_preset_error_has_a_hint(builtin_presets_directory, name_or_path, hint):
    with pytest.raises(InputError, match=hint):
        find_preset(name_or_path)


def test_only_bare_name_resolves_to_the_user_presets_directory(workdir):
    assert (
        resolve_preset_save_path(" fast ")
        == resolve_preset_save_path("fast.toml")
        == get_user_presets_directory() / "fast.toml"
    )
    assert resolve_preset_save_path("./fast") == workdir / "fast.toml"


@pytest.mark.parametrize("name_or_path", ["", "directory/", "a\x1b[2J", ".hidden"])
def test_invalid_preset_name_is_rejected(name_or_path):
    with pytest.raises(InputError, match="name"):
        resolve_preset_save_path(name_or_path)


@pytest.mark.parametrize(
    ("device", "cuda_graphs", "expected"),
    [("cpu", "false", True), ("cuda", "false", False), ("cuda:1", "true", True)],
)
def test_cuda_graphs_becomes_capture_only_on_a_gpu(device, cuda_graphs, expected, workdir):
    path = workdir / "old.toml"
    path.write_text(
        'env.id = "CartPole-v1"\nagent.algorithm = "a2c"\n'
        f'[run]\ndevice = "{device}"\ncuda_graphs = {cuda_graphs}'
    )
    assert ConfigDraft.open(path).to_config().run.capture == expected


def test_switching_algorithm_ignores_a_builtin_preset_with_wrappers():
    assert ConfigDraft.open("cartpole-a2c", {"agent.algorithm": "ppo"}).base_preset_name == "cartpole-ppo"


@pytest.mark.parametrize("text", ["{ pi = [8], vf = [16, 16] }", "{pi=8, qf=(16, 16)}"])
def test_net_arch_takes_separate_sizes(text):
    config = ConfigDraft.open("pendulum-sac", {"agent.net_arch": text}).to_config()
    assert config.agent.net_arch == {"pi": [8], "vf": [16, 16]}


@pytest.mark.parametrize(
    ("preset", "text", "message"),
    [
        ("cartpole-ppo", "{ pi = [8] }", "must have the keys pi and vf"),
        ("cartpole-ppo", "{ pi = [8], vf = [0] }", "must be at least 1"),
        ("cartpole-dqn", "{ pi = [8], vf = [8] }", "DQN has only one network"),
    ],
)
def test_invalid_net_arch_table_is_rejected(preset, text, message):
    with pytest.raises(InputError, match=message):
        ConfigDraft.open(preset, {"agent.net_arch": text}).to_config()
