"""Real envs from other packages: train, stop, resume, and score the result beside a random policy.

pip install -e '.[atari,box2d,mujoco]' minigrid highway-env minatar popgym gym-anytrading gymnasium-robotics
python -m benchmarks.learning.third_party_envs [ID ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tomlkit

from rltui.runs.directory import Run

# Gymnasium's wrappers, and not the built-in preprocessing.
ATARI = {
    "id": "ALE/Breakout-v5",
    "kwargs": {"frameskip": 1},
    "wrappers": [
        {"path": "gymnasium.wrappers:AtariPreprocessing"},
        {"path": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 4}},
    ],
}
MINIGRID = {"id": "MiniGrid-Empty-Random-6x6-v0", "wrappers": [{"path": "minigrid.wrappers:ImgObsWrapper"}]}
# The env, the algorithm, steps, and more run settings.
CASES: list[tuple[dict[str, Any], str, int, dict[str, Any]]] = [
    ({"id": "Acrobot-v1"}, "a2c", 60_000, {}),
    ({"id": "Blackjack-v1"}, "reinforce", 60_000, {"eval_episodes": 200}),
    ({"id": "Taxi-v4", "action_mask": True}, "dqn", 150_000, {}),
    ({"id": "LunarLander-v3"}, "ppo", 200_000, {}),
    ({"id": "InvertedPendulum-v5"}, "ppo", 40_000, {}),
    (MINIGRID, "ppo", 20_000, {}),
    (ATARI, "ppo", 4000, {"eval_episodes": 2, "final_episodes": 2, "eval_episode_cap": 300}),
    ({"id": "highway-fast-v0"}, "dqn", 3000, {"eval_episodes": 10, "final_episodes": 5}),
    ({"id": "MinAtar/Breakout-v1"}, "ppo", 30_000, {}),
    ({"id": "popgym-RepeatPreviousEasy-v0"}, "ppo", 20_000, {}),
    ({"id": "stocks-v0"}, "ppo", 20_000, {"eval_episodes": 3, "final_episodes": 3}),
    ({"id": "PointMaze_UMazeDense-v3"}, "ppo", 30_000, {}),
]


def run_rltui(*arguments: object) -> Any:
    command = [sys.executable, "-m", "rltui", *map(str, arguments), "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def main() -> None:
    print("| Env | Algorithm | Steps | Random | Trained | Resume |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for env, algorithm, steps, settings in CASES:
            if sys.argv[1:] and env["id"] not in sys.argv[1:]:
                continue
            preset = Path(directory, "preset.toml")
            tables = {
                "env": env,
                "agent": {"algorithm": algorithm},
                "run": {"total_steps": steps, **settings},
            }
            preset.write_text(tomlkit.dumps(tables))
            run = Run(Path(run_rltui("train", preset, "--detach", "--runs-dir", directory)["path"]))
            while (state := run.read_state()).is_live and state.steps < steps // 4:
                time.sleep(0.05)
            run_rltui("stop", run.path)
            resume = (
                "approximate" if run_rltui("resume", run.path)["launches"][-1]["approximate"] else "exact"
            )
            episodes = settings.get("eval_episodes", 30)
            scores = [
                run_rltui("eval", run.path, "--episodes", episodes, *extra_options)
                for extra_options in (["--baseline=random"], [])
            ]
            means = " | ".join(f"{score['mean']:.4g}" for score in scores)
            print(f"| {env['id']} | {algorithm} | {steps:,} | {means} | {resume} |", flush=True)


if __name__ == "__main__":
    main()
