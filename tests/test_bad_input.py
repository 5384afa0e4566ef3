from pathlib import Path

import pytest
from helpers import QUICK, refusal, run_cli, run_process


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--config mnst", "mnist_mlp"),
        ("--epochs 3", "--trainer.max_epochs"),
        ("--data.root pics", "--config photos"),
        ("--data.colour red", "colour"),
        ("--data.batch_size many", "many"),
        ("--data.batch_size 0", "1 or more"),
        ("--data.val_fraction 1.5", "below 1"),
        ("--data.augment.shift -1", "negative"),
        ("--optimizer.lr -1", "lr cannot be negative"),
        ("--net Nothing", "Nothing"),
        ("--net.widths [8,8,8,8,8,8]", "65 px"),
        ("--model.schedule sideways", "sideways"),
        ("--model Probe", "--model Classify"),
        ("--monitor val/rmse", "val/balanced_acc"),
        ("--patience 0", "--patience"),
        ("--name ../elsewhere", "--name"),
        ("--trainer.max_epochs 0", "max_epochs"),
        ("--trainer.max_epochs -1", "needs an end"),
        ("--trainer.accelerator tpu", "Trainer refuses"),
        ("--trainer.precision 64", "not supported"),
        ("--trainer.accelerator cpu --trainer.devices 2 --trainer.strategy ddp_spawn", "ddp"),
        ("--trainer.val_check_interval 500", "val_check_interval"),
        ("--ckpt_path last", "no checkpoint or run folder last"),
    ],
)
def test_a_short_message_and_no_run_folder(flags, cause):
    message = refusal(f"fit {QUICK} {flags}")
    assert cause in message
    assert len(message.splitlines()) <= 2
    assert not list(Path().glob("runs/*/*"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("data: [", "not valid YAML"), ("- 1", "must hold settings"), ("speed: 3", "speed")],
)
def test_bad_config_files(content, cause):
    Path("mine.yaml").write_text(content)
    assert cause in refusal("fit --config digits --config mine.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_file_as_windows_saves_it(encoding):
    Path("mine.yaml").write_text("# 設定\nname: 実験\n", encoding, newline="\r\n")
    run_cli(f"fit {QUICK} --config mine.yaml")
    assert Path("runs/実験/version_0").is_dir()


def test_a_config_file_that_is_not_unicode_is_named():
    Path("mine.yaml").write_text("name: 実験\n", "cp932")
    assert "mine.yaml is not Unicode text. Save it as UTF-8." in refusal("fit --config mine.yaml")


def test_nothing_to_test():
    assert "There is no run in runs" in refusal("test")


def test_errors_in_the_users_code_keep_their_traceback():
    Path("broken_net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.PReLU):\n"
        "    def forward(self, x):\n"
        "        raise OSError('mine')\n"
    )
    with pytest.raises(OSError, match="mine") as error:
        run_cli(f"fit {QUICK} --net broken_net.Net")
    assert error.traceback[-1].path.name == "broken_net.py"


def test_help_on_a_part_by_its_short_name_in_a_new_process():
    assert "--data.labels" in run_process("fit --data.help Photos").stdout
