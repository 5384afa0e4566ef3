from pathlib import Path

import own_code
import pytest
from helpers import PACKAGE, QUICK, checkpoint, refusal, results, run_cli, run_process, table
from PIL import Image

RUN = Path("runs/digits/version_0")
SHADES = f"fit {QUICK} --data Datasets --data.train own_code.Shades --trainer.max_epochs 8"
AGAIN = f"--config {RUN}/config.yaml"


def test_transforms_on_a_built_in_set():
    run_cli(
        f"fit {QUICK} --data.train_transform own_code.in_training",
        "--data.transform",
        "own_code.everywhere",
    )
    assert checkpoint(RUN)["spec"]["shape"] == [1, 18, 18]
    assert "train" in own_code.calls
    Image.new("RGB", (50, 50)).save("a.png")
    for command in ("validate", "test", "predict --input a.png"):
        own_code.calls.clear()
        run_cli(f"{command} {AGAIN}")
        assert set(own_code.calls) == {"all"}


def test_torchvisions_transforms_in_yaml_need_no_config_later():
    Path("v2.yaml").write_text("""
data:
  init_args:
    train_transform:
      - {class_path: torchvision.transforms.v2.RandomCrop, init_args: {size: 28, padding: 2}}
      - {class_path: torchvision.transforms.v2.RandomRotation, init_args: {degrees: 20}}
      - {class_path: torchvision.transforms.v2.RandomAffine, init_args: {degrees: [0, 5]}}
      - {class_path: torchvision.transforms.v2.ColorJitter, init_args: {brightness: 0.2}}
      - {class_path: torchvision.transforms.v2.RandomResizedCrop, init_args: {size: 28}}
      - torchvision.transforms.v2.TrivialAugmentWide
    transform:
      - {class_path: torchvision.transforms.v2.Resize, init_args: {size: 20}}
      - torchvision.transforms.functional.to_tensor
      - {class_path: torchvision.transforms.v2.Normalize, init_args: {mean: [0.1], std: [0.3]}}
""")
    run_cli(f"fit {QUICK} --config v2.yaml --name digits")
    assert checkpoint(RUN)["spec"]["shape"] == [1, 20, 20]
    assert "test/acc" in run_cli("test")


def test_a_target_transform_merges_classes():
    run_cli(f"fit {QUICK} --data.target_transform own_code.parity")
    run_cli(f"test {AGAIN}")
    assert {"test/acc/0+2+4+6+8", "test/acc/1+3+5+7+9", "test/auroc"} <= results(RUN).keys()


def test_a_mistake_shows_at_once_with_the_transforms_name():
    with pytest.raises(AttributeError, match="The transform broken failed"):
        run_cli(f"fit {QUICK} --data.train_transform own_code.broken")
    assert "forgetful returns nothing" in refusal(
        f"fit {QUICK} --data.transform own_code.forgetful"
    )
    flip = "torchvision.transforms.v2.RandomHorizontalFlip"
    assert "RandomHorizontalFlip is random" in refusal(f"fit {QUICK} --data.transform {flip}")
    assert not Path("runs").exists()


def test_a_dataset_named_in_the_settings():
    assert "36 images to train on, 4 to" in run_cli(SHADES)
    assert results(RUN)["val/acc"] == 1
    Image.new("RGB", (20, 20), "white").save("a.png")
    run_cli(f"predict --input a.png --output out.csv {AGAIN}")
    assert table("out.csv")[1][1] == "light"


def test_a_dataset_of_tensors_needs_its_transform_for_files():
    run_cli(f"{SHADES} --data.train.tensors true")
    Image.new("RGB", (20, 20), "black").save("a.png")
    assert "--data.file_transform" in refusal(f"predict --input a.png {AGAIN}")
    to_tensor = "torchvision.transforms.functional.to_tensor"
    assert "dark" in run_cli(f"predict --input a.png {AGAIN} --data.file_transform {to_tensor}")


def test_a_datasets_own_augmentation_never_reaches_validation():
    assert "at random" in refusal(f"{SHADES} --data.train.jitter true")
    out = run_cli(
        f"{SHADES} --data.train.jitter true --data.val own_code.Shades --data.val.count 6"
    )
    assert "40 images to train on, 6 to" in out


@pytest.mark.slow
def test_workers_as_macos_and_windows_start_them():
    code = "import multiprocessing; multiprocessing.set_start_method('spawn')\n"
    code += f"from {PACKAGE}.cli import main; main()"
    flip = "--data.train_transform torchvision.transforms.v2.RandomVerticalFlip"
    run_process(
        f"fit {QUICK} {flip} --data.num_workers 1 --trainer.max_epochs 1", start=["-c", code]
    )
    assert checkpoint(RUN)["global_step"] == 6
