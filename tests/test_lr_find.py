from pathlib import Path

from helpers import SMALL, results, run_cli


def test_the_suggested_rate_trains_well():
    flags = f"{SMALL} --net LeNet --optimizer AdamW"
    out = run_cli(f"lr_find {flags} --steps 60")
    rate = results("runs/digits/lr_find_0")["lr"]
    assert f"--optimizer.lr {rate:.2g}" in out
    assert Path("runs/digits/lr_find_0/report/lr_find.png").exists()
    assert not list(Path().rglob("*.ckpt"))
    run_cli(f"fit {flags} --optimizer.lr {rate} --trainer.max_epochs 2")
    assert results("runs/digits/version_0")["val/acc"] > 0.85
