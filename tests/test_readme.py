import re
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, TINY_NET, make_classes, make_image, results, run_cli, table

README = (ROOT / "README.md").read_text("utf-8")


def test_its_commands():
    make_classes("my_photos", {"red": 8, "blue": 8})
    make_image("new_photos/a.jpg", "blue")
    lines = re.findall(r"^scripts/run (.*?)(?: +#.*)?$", README, re.MULTILINE)
    assert len(lines) >= 6
    for line in lines:
        has_backbone = line.startswith(("fit --config photos", "audit"))
        run_cli(f"{line} {TINY_NET if has_backbone else ''}")
    assert results("runs/digits/version_0")["test/acc"] >= 0.975
    assert table("predictions.csv")[1][1] == "blue"
    assert Path("model.onnx").exists()
    assert Path("../birds/birds/cli.py").exists()


def test_its_flags_exist():
    flags = re.findall(r"\| `(--[^`]+)`", README)
    assert len(flags) >= 5
    with pytest.raises(SystemExit) as stop:
        run_cli(f"fit --config photos {' '.join(flags)} --print_config")
    assert stop.value.code == 0


@pytest.mark.slow
def test_scripts_run_works_from_another_folder():
    subprocess.run([ROOT / "scripts/run", "fit", "--trainer.max_epochs", "1"], check=True)
    assert results("runs/digits/version_0")["val/acc"] > 0.8
