from pathlib import Path

import pytest

from rltui.sweeps.parser import load_sweep
from rltui.sweeps.spec import build_arm_draft
from rltui.tui.widgets.study_notes import TITLE_WIDTH

ROOT = Path(__file__).parents[2]
STUDIES = sorted((ROOT / "studies").glob("*.toml"))
# Settings that have no effect on the results on CartPole.
UNUSED_KEYS = {"agent.log_std_init", "agent.vf_coef", "agent.episode_cap", "agent.log_gradient_variance"}


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_study_sets_every_agent_setting_and_documents_its_results(path):
    study, page = load_sweep(path), (ROOT / "docs" / "guide" / "studies.md").read_text()
    assert f"rltui sweep {path.stem}" in page
    for arm in study.arms:
        draft = build_arm_draft(study, arm)
        draft.to_config()
        applicable_keys = {info.key for info in draft.get_applicable_settings() if info.table == "agent"}
        assert (applicable_keys | {"env.n_envs", "run.total_steps"}) - {
            *study.settings,
            *arm.settings,
        } <= UNUSED_KEYS
        assert f"| {arm.label} | {len(study.seeds)} |" in page


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_study_question_and_main_result_each_fit_one_row_of_80_columns(path):
    notes = load_sweep(path).study
    for text in (notes.question, notes.look_for.partition("\n")[0] + " …"):
        assert 20 < len(text) <= 80 - 4 - TITLE_WIDTH
