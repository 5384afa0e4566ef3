from pathlib import Path

import pytest
from helpers import QUICK, events, refusal, results, run_cli, same_weights

SWEEP = f"sweep {QUICK} --space space.yaml"
FOLDER = Path("runs/digits/sweep_0")


def test_it_ranks_resumes_and_survives_a_failed_trial():
    Path("space.yaml").write_text(
        "optimizer.lr: {low: 1e-3, high: 0.3, log: true}\n"
        "net.widths: [[1, 1, 1, 1, 1, 1], [8, 8]]\n"  # the first is too deep for 28 px
    )
    out = run_cli(f"{SWEEP} --trials 3") + run_cli(f"{SWEEP} --trials 6")
    assert [out.count(f"Trial {number}:") for number in range(7)] == [1] * 6 + [0]
    trials = list(FOLDER.glob("trial_*"))
    assert 0 < out.count("failed") == 6 - len(trials)
    assert all(events(trial).PluginTagToContent("hparams") for trial in trials)
    assert "There is no run" in refusal("test")  # never a sweep's trial

    run_cli(f"fit --config {FOLDER}/best.yaml")
    best = max(results(trial)["val/acc"] for trial in trials)
    assert results("runs/digits/version_0")["val/acc"] == best
    assert any(same_weights(trial, "runs/digits/version_0") for trial in trials)


@pytest.mark.parametrize(
    ("space", "flags", "cause"),
    [
        ("optimizer.rate: [1]", "", "rate"),
        ("optimizer.lr: {low: 1}", "", "low and high"),
        ("optimizer.lr: [1]", "--monitor train/loss", "validation metric"),
        ("optimizer.lr: [1]", "--data.val_fraction 0", "val_fraction"),
    ],
)
def test_mistakes_cost_no_trial(space, flags, cause):
    Path("space.yaml").write_text(space)
    assert cause in refusal(f"{SWEEP} {flags}")
    assert not Path("runs").exists()
