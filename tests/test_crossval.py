import statistics
from pathlib import Path

import pytest
from helpers import TINY, make_image, refusal, results, run_cli, table
from test_resume import stop_at

FOLDER = Path("runs/photos/crossval_0")
CROSSVAL = f"crossval {TINY} --data.root pics --data.labels labels.csv --data.group_column owner"
CROSSVAL += " --folds 3 --trainer.max_epochs 3"


@pytest.fixture(autouse=True)
def pics():
    rows = ["file,owner,label"]
    for number in range(24):
        make_image(f"pics/{number}.png", ["red", "blue"][number % 2 if number > 3 else 0])
        rows.append(f"{number}.png,owner{number // 4},{['red', 'blue'][number % 2]}")
    Path("labels.csv").write_text("\n".join(rows))


def test_out_of_fold_predictions_and_the_ensemble():
    assert "mean" in run_cli(CROSSVAL)
    header, *rows = table(FOLDER / "oof.csv")
    assert header == ["path", "fold", "true", "label", "blue", "red"]
    assert [row[0] for row in rows] == [f"{number}.png" for number in range(24)]
    assert all(len({row[1] for row in rows[n : n + 4]}) == 1 for n in range(0, 24, 4))  # by owner
    scores = [statistics.mean(r[2] == r[3] for r in rows if r[1] == fold) for fold in "012"]
    assert scores == [results(FOLDER / f"fold_{fold}")["val/acc"] for fold in range(3)]
    assert results(FOLDER)["val/acc"] == pytest.approx(statistics.mean(scores))
    assert results(FOLDER)["val/acc_std"] == pytest.approx(statistics.stdev(scores))

    assert f"newest run, {FOLDER}\n" in run_cli("predict --input pics")
    assert len(table(FOLDER / "predictions.csv")) == 25
    assert "Mean of the 3 models" in run_cli("validate")
    assert "one model" in refusal("export")


def test_it_goes_on_where_it_stopped(monkeypatch):
    stop_at(monkeypatch, CROSSVAL, 2)
    assert "There is no run" in refusal("predict --input pics")  # never a single fold
    assert "Resuming at step 2" in run_cli(CROSSVAL)
    assert run_cli(CROSSVAL).count("finished already") == 3
    assert "finished already" not in run_cli(f"{CROSSVAL} --optimizer.lr 0.1")


def test_more_folds_than_groups():
    assert "too few" in refusal(f"{CROSSVAL} --folds 7")
