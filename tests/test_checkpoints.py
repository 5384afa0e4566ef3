import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import (
    QUICK,
    checkpoint,
    epoch_rows,
    make_image,
    refusal,
    results,
    run_cli,
    run_process,
)

from project.data.digits import Digits
from project.data.public import MNIST
from project.engine import runs
from project.tasks.classify import Classify

RUN = Path("runs/digits/version_0")


def edited(run, change):
    content = checkpoint(run)
    change(content)
    torch.save(content, "edited.ckpt")
    return "edited.ckpt"


def test_a_checkpoint_describes_itself(digits_run):
    content = checkpoint(digits_run)
    assert content["format_version"] == 2
    assert content["spec"]["classes"] == list("0123456789")
    assert content["config"]["data"]["init_args"]["batch_size"] == 128
    assert 0.1 < content["state_dict"]["net.normalize.mean"] < 0.16


def test_unreadable_checkpoints_are_named(digits_run):
    Path("cut.ckpt").write_bytes((digits_run / "checkpoints/last.ckpt").read_bytes()[:5000])
    Path("empty.ckpt").touch()
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save({"format_version": 1, "code": os.getcwd}, "code.ckpt")
    edited(digits_run, lambda content: content.update(format_version=3))
    causes = {"cut": "cut off", "empty": "cut off", "foreign": "not a checkpoint"}
    for name, cause in (causes | {"code": "plain data", "edited": "format 3"}).items():
        (line,) = refusal(f"test --ckpt_path {name}.ckpt").splitlines()
        assert f"{name}.ckpt" in line
        assert cause in line
    assert "another net" in refusal("test --net.widths [4,4,4]")


def test_the_checkpoint_then_files_then_flags(monkeypatch):
    run_cli(f"fit {QUICK} --data.val_fraction 0.3")
    seen = []
    monkeypatch.setattr(
        Digits, "teardown", lambda d, stage: seen.append((d.val_fraction, d.batch_size))
    )
    Path("file.yaml").write_text("data: {init_args: {batch_size: 7}}")
    for flags in ("", "--config file.yaml", "--data.batch_size 9 --config file.yaml"):
        run_cli(f"test {flags}")
    assert seen == [(0.3, 32), (0.3, 7), (0.3, 9)]


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        (None, "net", {"class_path": "planted.Thing"}),
        (None, "net", "planted.Thing"),
        ("trainer", "logger.save_dir", "elsewhere"),
        ("model", "init_args", {"schedule": "planted.Thing"}),
        ("trainer", "callbacks", ["planted.Thing"]),
        ("trainer", "callbacks", '{"class_path": "planted.Thing"}'),
        ("data", "init_args", {"transform": "planted.Thing"}),
        ("data", "init_args", {"transform": "project.files.cache.FileLock"}),
        ("data", "init_args", {"transform": "project.files.cache.write"}),
        ("data", "init_args", {"transform": "torch.nn.modules.module.torch.save"}),
    ],
)
def test_a_checkpoint_cannot_name_foreign_code(digits_run, section, key, value):
    Path("planted.py").write_text("raise SystemError('imported')")

    def plant(content):
        (content["config"][section] if section else content["config"])[key] = value

    assert "--config" in refusal("fit --ckpt_path", edited(digits_run, plant))
    assert "planted" not in sys.modules


def test_foreign_code_loads_when_the_user_names_it_too():
    Path("my_layers.py").write_text("def unchanged(image):\n    return image\n")
    out = run_cli(f"fit {QUICK} --data.transform my_layers.unchanged")
    assert f"--config {RUN}/config.yaml" in out
    assert "my_layers.unchanged" in refusal("test")
    assert "test/acc" in run_cli(f"test --config {RUN}/config.yaml")


def test_a_checkpoint_never_decides_where_files_go(digits_run, tmp_path):
    target = str(tmp_path / "target")
    saver = {"class_path": "lightning.pytorch.callbacks.ModelCheckpoint"}
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger"}

    def redirect(content):
        content["config"] |= {"name": "../../target", "output": "chosen", "config": "settings"}
        content["config"]["trainer"] |= {
            "default_root_dir": target,
            "callbacks": [saver | {"init_args": {"dirpath": target, "filename": target}}],
            "logger": logger | {"init_args": {"save_dir": target, "name": target}},
        }

    run_cli("fit --trainer.max_epochs 3 --pictures false --ckpt_path", edited(digits_run, redirect))
    run_cli("predict --ckpt_path edited.ckpt --input", make_image("a.png"))
    assert not [*tmp_path.glob("target*"), *Path().glob("chosen")]
    data = MNIST(root=Path(target))
    data.keep_out_of_root()
    assert data.root == Path("data")


def test_best_stays_best_and_last_is_last_after_a_move(digits_run):
    best = checkpoint(digits_run, "best")
    shutil.move(digits_run, "moved")
    run_cli(
        "fit --ckpt_path moved --trainer.max_epochs 3 --optimizer.lr 5 --model.schedule constant"
    )
    assert epoch_rows("moved")[-1]["val/acc"] < results("moved")["val/acc"]
    assert checkpoint("moved", "best")["global_step"] == best["global_step"]
    assert checkpoint("moved")["global_step"] == 87


def test_going_on_from_an_earlier_checkpoint_keeps_the_later_ones():
    run_cli(f"fit {QUICK} --save every")
    before = (RUN / "checkpoints/last.ckpt").read_bytes()
    run_cli(f"fit --ckpt_path {RUN}/checkpoints/epoch_1.ckpt --optimizer.lr 0.01")
    assert (RUN / "checkpoints/last.ckpt").read_bytes() == before
    assert len(epoch_rows("runs/digits/version_1")) == 2


def test_a_nan_stops_the_run_and_spares_the_checkpoints(monkeypatch):
    step = Classify.training_step

    def poisoned(self, batch, batch_idx):
        outputs = step(self, batch, batch_idx)
        return outputs | {"loss": outputs["loss"] * (torch.nan if self.global_step == 8 else 1)}

    monkeypatch.setattr(Classify, "training_step", poisoned)
    assert "nan at step 9" in refusal(f"fit {QUICK} --trainer.log_every_n_steps 1000")
    assert checkpoint(RUN)["global_step"] == 6
    assert all(weight.isfinite().all() for weight in checkpoint(RUN)["state_dict"].values())


def test_a_full_disk_leaves_the_last_checkpoint_whole(digits_run):
    resource = pytest.importorskip("resource")
    done = run_process(
        f"fit --ckpt_path {digits_run} --trainer.max_epochs 3",
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
    )
    assert done.returncode == 1
    assert "Cannot write" in done.stderr
    assert "Traceback" not in done.stderr
    assert checkpoint(digits_run)["global_step"] == 58
    assert len(list((digits_run / "checkpoints").iterdir())) == 2


def test_a_refused_save_is_an_error(monkeypatch):
    replace = Path.replace

    def refuse(self, target):
        if target.suffix == ".ckpt":
            raise PermissionError(13, "Permission denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", refuse)
    assert "best.ckpt: Permission denied" in refusal(f"fit {QUICK}")


def test_a_folder_that_cannot_be_made_is_an_error():
    Path("runs").touch()
    assert "Cannot write" in refusal(f"fit {QUICK}")


def test_runs_that_start_together_get_their_own_folders():
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(runs.new_folder, [Path("runs")] * 100))
    assert len(folders) == 100


@pytest.mark.slow
def test_compiling_leaves_the_checkpoint_as_it_is():
    run_cli(f"fit {QUICK} --net LeNet --compile true")
    assert "net.conv1.weight" in checkpoint(RUN)["state_dict"]
    assert "test/acc" in run_cli("test")


def test_another_checkpoints_scores_do_not_pass_for_the_runs():
    run_cli(f"fit {QUICK} --save every --data.val_fraction 0")
    run_cli(f"test --ckpt_path {RUN}/checkpoints/epoch_1.ckpt")
    assert "test/acc" not in results(RUN)
    assert "test/acc" in (RUN / "results_epoch_1.json").read_text()


def test_a_failed_resume_leaves_the_configuration(digits_run):
    before = (digits_run / "config.yaml").read_text()
    refusal(f"fit --ckpt_path {digits_run} --trainer.max_epochs 3 --optimizer.lr 1e30")
    assert (digits_run / "config.yaml").read_text() == before
