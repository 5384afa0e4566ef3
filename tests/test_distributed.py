import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    PACKAGE,
    QUICK,
    TINY,
    checkpoint,
    make_classes,
    results,
    run_cli,
    run_process,
    table,
)

pytestmark = pytest.mark.slow
CPUS = "--trainer.accelerator cpu --trainer.devices"


def test_scores_and_predictions_do_not_depend_on_the_number_of_processes():
    make_classes("pics/train", {"one": 9, "two": 9})  # alike, so that there are mistakes
    make_classes("pics/test", {"one": 17, "two": 6})
    run_process(f"fit {TINY} --data.root pics --data.image_size 256 --data.batch_size 4 {CPUS} 2")
    scores, tables = [], []
    for count in (1, 2, 3):
        run_process(f"test {CPUS} {count}")
        run_process(f"predict --input pics/test --output out.csv {CPUS} {count}")
        scores.append({k: v for k, v in results("runs/photos/version_0").items() if "acc" in k})
        tables.append([row[:2] for row in table("out.csv")[1:]])
    assert scores[0] == scores[1] == scores[2]
    assert tables[0] == tables[1] == tables[2]
    right = sum(Path(path).parent.name == label for path, label in tables[0])
    assert 0 < right < len(tables[0]) == 23
    assert scores[0]["test/acc"] == right / 23


def test_two_nodes_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def node(rank):
        launch = f"--nnodes 2 --node_rank {rank} --master_addr 127.0.0.1 --master_port {port}"
        start = ["-m", "torch.distributed.run", *launch.split(), "-m", PACKAGE]
        flags = f"{CPUS} 1 --trainer.num_nodes 2 --trainer.limit_train_batches 1.0"
        return run_process(f"fit {QUICK} {flags} --trainer.gradient_clip_val 5", start=start).stdout

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(node, [0, 1])
    assert "2 x CPU" in first
    assert second == ""
    (run,) = Path("runs/digits").iterdir()
    assert len(list(run.glob("events.*"))) == 1
    assert checkpoint(run)["global_step"] == 2 * 57  # 3,600 images, 64 at a time
    assert results(run)["val/acc"] > 0.7
    run_cli("fit --trainer.max_epochs 3 --ckpt_path", run)  # and then on one machine
    assert checkpoint(run)["global_step"] == 2 * 57 + 113
