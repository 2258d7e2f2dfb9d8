"""Mutation test: insert one bug at a time into a copy of the algorithms. The tests must detect each.

python -m benchmarks.reliability.mutations
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The description, the file under rltui/, the original code, the mutated code, and the test file that must
# fail.
MUTATIONS = [
    (
        "returns cross episodes",
        "agents/returns.py",
        "gamma * (~ended)",
        "gamma * (ended | ~ended)",
        "returns",
    ),
    ("bootstraps at termination", "agents/returns.py", "next_values * ~terminated", "next_values", "critics"),
    (
        "no bootstrap at truncation",
        "agents/returns.py",
        "[truncated[:-1], ",
        "[truncated[:-1] & False, ",
        "critics",
    ),
    (
        "advantages cross truncations",
        "agents/returns.py",
        "(~(terminated | truncated))",
        "(~terminated)",
        "returns",
    ),
    ("lookahead one too long", "agents/returns.py", "range(lookahead - 1)", "range(lookahead)", "returns"),
    (
        "discounts are not compounded",
        "agents/returns.py",
        "discounts[:-span] * discounts[span:]",
        "discounts[:-span]",
        "returns",
    ),
    (
        "γ^t from the wrong step",
        "agents/on_policy.py",
        "gamma**times",
        "gamma ** (times + 1)",
        "exact_gradient",
    ),
    (
        "γ^t on whole episodes",
        "config/on_policy_settings.py",
        ' and self.returns == "reward-to-go"',
        "",
        "exact_gradient",
    ),
    (
        "mean over steps, not episodes",
        "agents/reinforce.py",
        ".sum() / self.settings.n_episodes",
        ".mean()",
        "exact_gradient",
    ),
    (
        "baseline sees its batch",
        "agents/reinforce.py",
        "        self.update_actor(",
        "        self.fit_baseline(observations, returns)\n        self.update_actor(",
        "exact_gradient",
    ),
    (
        "batch of the first to end",
        "agents/reinforce.py",
        "len(self.active_envs) == 0",
        "self.unstarted_episode_count == 0",
        "on_policy",
    ),
    (
        "bootstraps from the reset",
        "agents/a2c.py",
        "torch.where(batch.truncated, batch.bootstrap_values, following_values)",
        "following_values",
        "critics",
    ),
    (
        "no value at truncation",
        "agents/on_policy.py",
        "rollout.truncated.copy()",
        "rollout.truncated & False",
        "critics",
    ),
    ("entropy is a penalty", "agents/a2c.py", "- ent_coef * entropy", "+ ent_coef * entropy", "on_policy"),
    (
        "critic fitted to advantages",
        "agents/a2c.py",
        "returns = values + advantages",
        "returns = advantages",
        "critics",
    ),
    ("advantages carry a gradient", "agents/a2c.py", "values.detach()", "values", "losses"),
    (
        "Q critic takes a maximum",
        "agents/actor_critic.py",
        "(probabilities * self.critic(inputs)).sum(1)",
        "self.critic(inputs).amax(1)",
        "exact_gradient",
    ),
    ("PPO takes the larger term", "agents/ppo.py", "torch.minimum", "torch.maximum", "losses"),
    (
        "double Q selects by the target",
        "agents/dqn.py",
        "self.policy.select_actions(inputs)",
        "self.target.select_actions(inputs)",
        "dqn",
    ),
    (
        "DQN's target ignores the mask",
        "agents/dqn.py",
        "apply_action_mask(next_q_values, inputs.mask)",
        "next_q_values",
        "dqn",
    ),
    (
        "DQN's target has a gradient",
        "agents/dqn.py",
        "    @torch.no_grad()\n    def compute_targets",
        "    def compute_targets",
        "dqn",
    ),
    (
        "n-step discount is γ",
        "agents/replay_buffer.py",
        "powers[last_offsets + 1]",
        "powers[1]",
        "replay_buffer",
    ),
    (
        "final observations are lost",
        "agents/replay_buffer.py",
        "in self.truncated[last_slots].nonzero()[0].tolist()",
        "in ()",
        "critics",
    ),
    (
        "n steps pass the newest step",
        "agents/replay_buffer.py",
        " | (window >= self.added_count - self.n_envs)",
        "",
        "replay_buffer",
    ),
    ("Gaussian omits its std", "agents/distributions.py", "self.log_std.sum() + ", "", "policies"),
    (
        "dueling head is not centered",
        "agents/policies.py",
        " - advantages.mean(1, keepdim=True)",
        "",
        "policies",
    ),
    (
        "SAC's target has no entropy",
        "agents/sac.py",
        " - self.get_alpha() * log_probs\n",
        "\n",
        "twin_critic",
    ),
    ("SAC's target takes the higher critic", "agents/sac.py", ".amin(0)", ".amax(0)", "twin_critic"),
    ("SAC's actor takes the higher critic", "agents/sac.py", ".min(0)", ".max(0)", "twin_critic"),
    (
        "α moves the wrong way",
        "agents/sac.py",
        "(entropy - target_entropy)",
        "(target_entropy - entropy)",
        "twin_critic",
    ),
    (
        "no correction for tanh",
        "agents/distributions.py",
        "2 * (samples + F.softplus(-2 * samples)) ",
        "",
        "twin_critic",
    ),
    (
        "TD3's target uses the online actor",
        "agents/td3.py",
        "self.target.select_actions",
        "self.policy.select_actions",
        "twin_critic",
    ),
    ("TD3's target action is unbounded", "agents/td3.py", "noise).clamp(-1, 1)", "noise)", "twin_critic"),
    (
        "the actor is not delayed",
        "agents/twin_critic.py",
        "% self.settings.policy_delay",
        "% 1",
        "twin_critic",
    ),
    ("importance weights are inverted", "agents/priorities.py", "** -beta", "** beta", "priorities"),
    ("DQN ignores the importance weights", "agents/dqn.py", "batch.weights * loss", "loss", "priorities"),
    (
        "dropped transitions keep a priority",
        "agents/priorities.py",
        "buffer.capacity] = 0",
        "buffer.capacity] *= 1",
        "priorities",
    ),
    ("the LSTM's cell crosses episodes", "agents/lstm.py", "c * is_continuing", "c", "lstm"),
    (
        "acting keeps the state of the last episode",
        "agents/lstm.py",
        "np.where(ended[:, None], np.float32(0), self.pending)",
        "self.pending",
        "lstm",
    ),
    (
        "bootstraps from the state after the reset",
        "agents/lstm.py",
        "append(self.pending)",
        "append(self.pending * ~ended[:, None])",
        "lstm",
    ),
    (
        "rollouts replay from a stale state",
        "agents/lstm.py",
        "self.initial, self.next_states = self.current, []",
        "self.next_states = []",
        "lstm",
    ),
    (
        "a schedule is captured as a constant",
        "agents/algorithm.py",
        "read_host_value(lambda: self.now(schedule), self.task.device)",
        "self.optimizer.weights.new_full((), self.now(schedule))",
        "capture",
    ),
    (
        "a mutated tensor is replayed as a constant",
        "agents/capture/cpu_graph.py",
        "            and results.isdisjoint(written_addresses)\n",
        "",
        "capture",
    ),
]


def run_tests(source_copy: Path, tests: str) -> bool:
    command = [sys.executable, "-m", "pytest", "-x", "-q", f"tests/agents/test_{tests}.py"]
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    code = subprocess.run(command, cwd=source_copy, env=variables, capture_output=True).returncode
    assert code in (0, 1), "the tests could not be run"
    return code == 0


def main() -> None:
    missed_count = 0
    with tempfile.TemporaryDirectory() as directory:
        source_copy = Path(directory)
        for name in ("rltui", "tests", "presets"):
            shutil.copytree(ROOT / name, source_copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", source_copy)
        assert all(run_tests(source_copy, tests) for tests in {row[-1] for row in MUTATIONS}), (
            "the tests fail without a mutation"
        )
        for description, file, original_code, mutated_code, tests in MUTATIONS:
            path = source_copy / "rltui" / file
            source = path.read_text()
            assert source.count(original_code) == 1, (
                f"{file} does not have exactly one match for: {description}"
            )
            path.write_text(source.replace(original_code, mutated_code))
            is_missed = run_tests(source_copy, tests)
            path.write_text(source)
            missed_count += is_missed
            print(f"{'MISSED' if is_missed else 'caught'}  {description}", flush=True)
    print(f"{len(MUTATIONS) - missed_count} of {len(MUTATIONS)} caught")
    sys.exit(missed_count > 0)


if __name__ == "__main__":
    main()
