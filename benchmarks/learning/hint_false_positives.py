"""Whether healthy runs stay free of hints: each built-in preset, for its whole length, on several seeds.

python -m benchmarks.learning.hint_false_positives [--seeds N] [PRESET...]
"""

import argparse
import sys
import tempfile
from unittest import mock

import rltui
from benchmarks.learning.presets import list_cpu_presets
from rltui.training.hints import HintChecker

# Tuning used seeds below 100.
FIRST_SEED = 1000


def train_and_collect_hints(preset, overrides):
    """Return the run, and the first hint of each kind with its step, even if it was cleared later."""
    first_hints, find_hints = {}, HintChecker.find_hints

    def find_and_record_hints(self):
        hints = find_hints(self)
        for hint in hints:
            first_hints.setdefault(hint.kind, (self.state.steps, hint))
        return hints

    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(HintChecker, "find_hints", find_and_record_hints),
    ):
        return rltui.train(preset, overrides, runs_dir=directory), first_hints


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list_cpu_presets())
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    false_positive_count = 0
    for preset in arguments.presets:
        for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds):
            run, first_hints = train_and_collect_hints(preset, {"run.seed": seed, "run.final_episodes": 1})
            # A hint on a run that never solves its task may be a true positive.
            is_healthy = run.solved_at_step is not None or run.target_return is None
            false_positive_count += is_healthy and bool(first_hints)
            health = "healthy" if is_healthy else "not solved"
            print(f"{preset}, seed {seed}: {health}, {len(first_hints)} hints", flush=True)
            for step, hint in first_hints.values():
                print(f"  at step {step:,}: {hint.text}", flush=True)
    if false_positive_count:
        sys.exit(f"{false_positive_count} healthy runs raised hints.")


if __name__ == "__main__":
    main()
