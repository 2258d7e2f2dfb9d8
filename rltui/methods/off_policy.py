"""The steps that the rules of DQN, SAC and TD3 share."""

from string.templatelib import Template

from rltui.methods.common import BATCH_SIZE, ENV_COUNT, GAMMA, REWARD_SCALE, SCALED_REWARD
from rltui.methods.steps import Expression, Step, Symbol, Term, format_power, format_series, format_subscript
from rltui.methods.values import RuleValues

LEARNING_STARTS = Symbol("W", "learning_starts")
UNIFORM_SAMPLE = t"sample {BATCH_SIZE} transitions uniformly"
SAMPLING_REASON = "Consecutive steps are strongly correlated, and a random batch of them is not."
UPDATE_TARGET = "optimizer:TargetUpdater.update"


def make_store_step() -> Step:
    return Step(
        "Store",
        t"keep the last {Symbol('D', 'buffer_size')} of (s, a, reward, s')",
        reason="The target below holds for data from older policies too, so each transition is reused.",
        functions=["off_policy:OffPolicyAlgorithm.__init__", "observe"],
    )


def format_update_schedule(unit: Expression = "steps") -> list[Template]:
    interval, step_count = Symbol("F", "train_freq"), Symbol("K", "gradient_steps")
    return [
        t"every {interval} {unit} of the {ENV_COUNT} envs, from step {LEARNING_STARTS},",
        t"repeat all that follows {step_count} times:",
    ]


def make_target_step(values: RuleValues, function: str) -> Step:
    step_count = values["n_steps"]
    rewards = Term(format_series(GAMMA, "r", step_count), "n_steps")
    bootstrap = Term(t"{format_power(GAMMA, step_count)}·v(s{format_subscript(step_count)})", "n_steps")
    reason = (
        "One observed reward plus the estimate v is closer to the truth than the estimate alone."
        if step_count == 1
        else f"{step_count} observed rewards propagate value faster than one, but come from an older policy."
    )
    return Step(
        "Target",
        t"y = {rewards} + {bootstrap}",
        ""
        if step_count == 1
        else Term("with fewer rewards at the end of an episode or the buffer", "n_steps"),
        SCALED_REWARD,
        reason=f"{reason} v is 0 after a termination, and y carries no gradient.",
        functions=[function, "gather_batch", "replay_buffer:ReplayBuffer.gather", REWARD_SCALE],
    )


def format_soft_update(weights: str) -> Template:
    return t"{weights}_target += {Symbol('τ', 'tau')}·({weights} − {weights}_target)"
