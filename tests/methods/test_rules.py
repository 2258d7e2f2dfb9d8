import pytest

from rltui.config.algorithms import ALGORITHMS
from rltui.methods.ascii_notation import convert_notation_to_ascii
from rltui.methods.listing import read_listing
from rltui.methods.rules import SETTINGS_OUTSIDE_RULE, build_rule, list_functions
from rltui.methods.usage import find_usage_lines
from rltui.methods.values import SettingValue, parse_setting_text
from tests.support.rules import get_declarations, list_formulas, list_variants, make_values

# Greek letters and these signs are in DejaVu Sans Mono, the default of most Linux terminals.
ALLOWED_SIGNS = set("−·←→…±√∇Σⁿ₀₁₂₃₄₅₆₇₈₉⁰¹²³⁴⁵⁶⁷⁸⁹")


def build_formulas(algorithm, **texts):
    return list_formulas(build_rule(algorithm, make_values(algorithm, **texts)))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_applicable_setting_is_in_rule_or_listed_as_outside(algorithm):
    declarations = get_declarations(algorithm)
    for values, steps in list_variants(algorithm):
        current = {declarations[name].key: setting.value for name, setting in values.settings.items()}
        applicable = {name for name, info in declarations.items() if info.is_applicable(current)}
        unused = SETTINGS_OUTSIDE_RULE | ({"log_std_init"} if values.has_discrete_actions else set())
        assert {name for step in steps for name in step.settings} - {"n_envs"} == applicable - unused - {
            "n_envs"
        }


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_functions_of_rule_exist_and_use_each_of_its_settings(algorithm):
    requests = {
        (tuple(list_functions(steps)), frozenset(name for step in steps for name in step.settings))
        for _, steps in list_variants(algorithm)
    }
    for function_names, settings in requests:
        listing = read_listing(algorithm, function_names)
        assert listing.problems == []
        assert listing.definitions[0].node.name == "compute_loss"
        nodes = [definition.node for definition in listing.definitions]
        assert {name for name in settings if not any(find_usage_lines(node, name) for node in nodes)} == set()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_notation_is_unambiguous_and_converts_to_ascii(algorithm):
    for _, steps in list_variants(algorithm):
        symbols = {pair for step in steps for pair in step.symbols.items()}
        assert len({symbol for _, symbol in symbols}) == len(symbols)
        text = " ".join([*list_formulas(steps), *(step.reason for step in steps)])
        assert {char for char in text if not char.isascii() and not "α" <= char <= "ω"} <= ALLOWED_SIGNS
        assert convert_notation_to_ascii(text).isascii()


@pytest.mark.parametrize(
    ("algorithm", "texts", "expected"),
    [
        ("dqn", {"n_steps": "1"}, "y = r₀ + γ·v(s₁)"),
        ("dqn", {"n_steps": "3"}, "y = r₀ + γ·r₁ + γ²·r₂ + γ³·v(s₃)"),
        ("dqn", {"n_steps": "12"}, "y = r₀ + γ·r₁ + … + γ¹¹·r₁₁ + γ¹²·v(s₁₂)"),
        ("dqn", {"double_q": "true"}, "v(s) = Q_target(s, argmax Q(s, ·))"),
        ("dqn", {"double_q": "false"}, "v(s) = max Q_target(s, ·)"),
        ("dqn", {"double_q": "true", "target_network": "none"}, "v(s) = max Q(s, ·)"),
        ("dqn", {"target_network": "periodic"}, "θ_target ← θ, every C env steps in total"),
        ("dqn", {"loss": "squared", "prioritized_replay": "true"}, "L = mean w·δ²"),
        ("dqn", {"optimizer": "rmsprop", "max_grad_norm": "0"}, "θ ← θ − η·RMSprop(∇L)"),
        ("reinforce", {"baseline": "none"}, "A = G"),
        ("reinforce", {"baseline": "moving-average"}, "A = G − b"),
        ("reinforce", {"baseline": "learned"}, "A = G − b(s)"),
        ("reinforce", {"ent_coef": "0"}, "L = −(1/N)·Σ [A·log π(a|s)]"),
        (
            "reinforce",
            {"ent_coef": "0.1 to 0", "discount_gradient": "true"},
            "L = −(1/N)·Σ [w·log π(a|s) + c_H·H]",
        ),
        ("actor-critic", {"normalize_advantage": "false"}, "L = −mean Q·log π(a|s)"),
        ("actor-critic", {"has_discrete_actions": True}, "v(s) = Σ π(a|s)·Q(s, a)"),
        ("a2c", {"discount_gradient": "true"}, "w = γ^t·(A − mean A) / std A"),
        ("a2c", {}, "V(s') = 0 after a termination"),
        ("a2c", {"gae_lambda": "0"}, "A = δ₀"),
        ("a2c", {"lookahead": "2"}, "A = δ₀ + (γ·λ)·δ₁"),
        ("a2c", {"ent_coef": "0.01"}, "L = L_π − c_H·H + c_V·L_V"),
        ("ppo", {"ent_coef": "0", "vf_coef": "0"}, "L = L_π"),
        ("ppo", {"normalize_advantage": "false"}, "L_π = −mean min(ρ·A, clip(ρ, 1 ± ε)·A)"),
        ("sac", {"ent_coef": "auto"}, "L = mean [α·log π(a|s) − min Q(s, a)]"),
        ("sac", {"ent_coef": "auto"}, "H = −mean log π(a|s), of the actions in L"),
        ("sac", {}, "L_Q = mean [(Q₁(s, a) − y)² + (Q₂(s, a) − y)²] / 2"),
        ("sac", {"ent_coef": "0"}, "v(s) = min Q_target(s, a)"),
        ("td3", {"target_noise_clip": "0"}, "a = μ_target(s)"),
    ],
)
def test_settings_select_formula(algorithm, texts, expected):
    assert expected in build_formulas(algorithm, **texts)


@pytest.mark.parametrize(
    ("algorithm", "name", "enabled", "disabled", "term"),
    [
        ("dqn", "dueling", "true", "false", "V(s)"),
        ("dqn", "epsilon", "auto", "0.1", "ε₀"),
        ("dqn", "target_network", "polyak", "none", "_target"),
        ("dqn", "n_steps", "3", "1", "fewer rewards"),
        ("dqn", "prioritized_replay", "true", "false", "largest p so far"),
        ("reinforce", "baseline", "moving-average", "learned", "b is 0 in the first batch"),
        ("a2c", "critic_learning_rate", "0.01", "0", "bias of V"),
        ("a2c", "lookahead", "2", "1", "at most to the end"),
        ("ppo", "lstm_hidden_size", "64", "0", "whole rollouts"),
        ("sac", "noise_correlation", "0.9", "0", "start of an episode"),
        ("ppo", "target_kl", "0.02", "0", "stop if"),
        ("ppo", "lstm_hidden_size", "64", "0", "LSTM"),
        ("sac", "ent_coef", "auto", "0.2", "L_α"),
        ("td3", "noise_correlation", "0.9", "0", "ρ"),
    ],
)
def test_disabled_term_is_absent(algorithm, name, enabled, disabled, term):
    assert term in " ".join(build_formulas(algorithm, **{name: enabled}))
    assert term not in " ".join(build_formulas(algorithm, **{name: disabled}))


@pytest.mark.parametrize(
    ("algorithm", "texts", "terms"),
    [
        ("dqn", {"target_network": "periodic"}, ["θ_target ← θ", "repeat all that follows"]),
        ("dqn", {"target_network": "polyak"}, ["θ ← θ", "θ_target +="]),
        # The buffer holds unscaled rewards, since an automatic k changes.
        ("td3", {}, ["repeat all that follows", "r = k·reward"]),
        ("reinforce", {}, ["θ ← θ", "bias of b", "L_b ="]),
        ("actor-critic", {}, ["bias of Q", "L_Q =", "θ ← θ"]),
        ("ppo", {}, ["G = A", "bias of V", "L_V ="]),
    ],
)
def test_formulas_are_in_order_of_execution(algorithm, texts, terms):
    positions = list(map(" ".join(build_formulas(algorithm, **texts)).index, terms))
    assert positions == sorted(positions)


def test_whole_episode_returns_ignore_discount_gradient():
    assert "w = γ^t·A" in build_formulas("reinforce", discount_gradient="true")
    assert "w = γ^t·A" not in build_formulas("reinforce", discount_gradient="true", returns="whole-episode")


def test_constants_in_formulas_equal_those_of_agents():
    from rltui.agents.on_policy import MIN_BIAS_UPDATE_DIVISOR
    from rltui.agents.priorities import PRIORITY_EPSILON
    from rltui.agents.sac import INITIAL_ALPHA
    from rltui.agents.td3 import MAX_UNPENALIZED_OUTPUT, SATURATION_PENALTY

    assert f"L = −mean Q₁(s, μ(s)) + {SATURATION_PENALTY}·mean x²" in build_formulas("td3")
    assert f"x = max(|atanh μ(s)| − {MAX_UNPENALIZED_OUTPUT}, 0)" in build_formulas("td3")
    assert f"bias of V += Σ (G − V(s)) / max(count, {MIN_BIAS_UPDATE_DIVISOR})" in build_formulas("a2c")
    assert f"L_α = (H − H*)·log α, and α starts at {INITIAL_ALPHA}" in build_formulas("sac")
    expected = f"p = (|δ| + {PRIORITY_EPSILON})^α".replace("e-0", "e-")
    assert expected in build_formulas("dqn", prioritized_replay="true")


@pytest.mark.parametrize(
    ("text", "previous_text", "expected"),
    [
        ("1e-2 -> 0", "", SettingValue("0.01 to 0", "0.01 to 0")),
        ("0, 0.1", "", SettingValue("0, 0.1", 0.1, is_grid=True)),
        ("0.1 to", "0.3", SettingValue("0.1 to", 0.3, is_valid=False)),
        ("-1", "-1", SettingValue("-1", 0.01, is_valid=False)),
    ],
)
def test_schedules_grids_and_invalid_texts_give_a_value(text, previous_text, expected):
    assert parse_setting_text(get_declarations("a2c")["ent_coef"], text, previous_text) == expected


def test_ascii_notation_spells_out_symbols():
    text = "θ ← Σ (γ·λ)¹²·δ₁₂ − ∇log π(·|s)·Q(s, ·) + …"
    expected = "theta <- sum (gamma*lambda)^12*delta_12 - grad log pi(.|s)*Q(s, .) + ..."
    assert convert_notation_to_ascii(text) == expected
