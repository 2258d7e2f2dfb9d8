"""The commands of `rltui`."""

# Each command's function in this package, and its summary. Only the command that runs is imported.
COMMANDS = {
    "attach": ("app:attach_run", "Open the app on a run or a group."),
    "train": (
        "train:train_preset",
        "Launch a run and show its progress. Ctrl+C stops it; a hangup does not.",
    ),
    "sweep": (
        "sweep:run_sweep",
        "Train a grid of settings on several seeds, or run a hyperparameter search.",
    ),
    "resume": (
        "control:resume_training",
        "Unpause a run or a group, or restart it from its checkpoints. --set run.total_steps=N extends it.",
    ),
    "set": ("config:change_settings", "Change the settings of a run or a group, now or at its next resume."),
    "fork": ("fork:fork_run", "Launch a new run from another run's checkpoint, with other settings."),
    "pause": (
        "control:pause_training",
        "Save a checkpoint of a run or a group, and pause it until `resume`.",
    ),
    "stop": ("control:stop_training", "Save a checkpoint of a run or a group, and end its workers."),
    "rename": ("rename:rename_entry", "Rename a run, or a group with its runs."),
    "rm": ("control:delete_runs", "Delete runs and groups that have ended, with their history and policies."),
    "presets": ("listing:print_presets", "List your presets, and the built-in ones with their solve rates."),
    "sweeps": ("sweep:print_sweeps", "List your sweep files and the built-in studies."),
    "check": ("config:check_preset", "Validate a preset on this machine, and print its resolved settings."),
    "import": ("import_zoo:import_zoo_entry", "Convert an entry of an RL Zoo YAML file to a preset."),
    "runs": ("status:print_runs", "List runs, and then groups of runs, newest first."),
    "show": ("status:show_run", "Show the status and results of a run or a group."),
    "compare": (
        "compare:compare_runs",
        "Compare the settings, final returns and solve times of runs and groups.",
    ),
    "save": ("sweep:save_arm_preset", "Save the settings of a group's best arm as a preset."),
    "eval": (
        "evaluate:evaluate_run",
        "Evaluate a run's best policy. --set env.kwargs.KEY=VALUE changes the env.",
    ),
    "watch": (
        "watch:watch_policy",
        "Play back a run's best policy, with its action probabilities or Q-values.",
    ),
    "export": (
        "export:export_run",
        "Export a run's history (CSV, TensorBoard), policy (ONNX) or an episode (GIF).",
    ),
    "completion": (
        "completion:print_completion_script",
        "Print the script that completes commands, presets, runs and settings.\n\n"
        'Add eval "$(rltui completion bash)" to ~/.bashrc, or the same with zsh to ~/.zshrc after compinit. '
        "For fish, add `rltui completion fish | source` to config.fish.",
    ),
}
