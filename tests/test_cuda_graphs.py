import pytest
import torch
from helpers import SMALL, checkpoint, curve, refusal, run_cli
from test_resume import stop_at

from project.engine.cuda_graphs import GraphStrategy

FIT = f"fit {SMALL} --data.batch_size 500 --trainer.max_epochs 6 --data.augment.flip true"
EAGER, GRAPHED = "runs/digits/version_0", "runs/digits/version_1"
ON_CPU = "--trainer.accelerator cpu --cuda_graph true"


class StandIn:
    """Like a real graph, it runs nothing at capture, and later sees only the same tensors."""

    def __init__(self):
        self.captures = self.replays = 0

    def available(self, device):
        return True

    def warm_up(self, step):
        return step()

    def capture(self, step):
        self.captures += 1
        outputs = {"loss": torch.zeros(()), "acc": torch.zeros(())}

        def replay():
            self.replays += 1
            for name, value in step().items():
                outputs[name].copy_(value)

        return replay, outputs


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setattr(GraphStrategy, "graphs", StandIn())
    return GraphStrategy.graphs


def assert_same_losses(tolerance):
    eager, graphed = (torch.tensor(curve(run, "train/loss")) for run in (EAGER, GRAPHED))
    torch.testing.assert_close(graphed, eager, rtol=tolerance, atol=0)


@pytest.mark.parametrize("optimizer", ["", "--optimizer AdamW", "--optimizer SGD"])
def test_replays_give_the_eager_losses(graphs, optimizer):
    run_cli(f"{FIT} {optimizer} --trainer.accelerator cpu --trainer.precision 32")
    run_cli(f"{FIT} {optimizer} {ON_CPU} --trainer.precision 32")
    assert_same_losses(1e-3)
    assert (graphs.captures, graphs.replays) == (2, 48 - 6)  # batches of 500, and the last of 300
    assert isinstance(checkpoint(GRAPHED)["optimizer_states"][0]["param_groups"][0]["lr"], float)


def test_rates_are_the_same_tensors_in_every_step(graphs, monkeypatch):
    seen, step = [], GraphStrategy._whole_step

    def spy(self, batch, batch_idx):
        rate = self.optimizers[0].param_groups[0]["lr"]
        seen.append((rate.data_ptr(), float(rate), batch.images.data_ptr()))
        return step(self, batch, batch_idx)

    monkeypatch.setattr(GraphStrategy, "_whole_step", spy)
    run_cli(f"{FIT} {ON_CPU} --trainer.max_steps 6")
    addresses, rates, buffers = zip(*seen[3:], strict=True)
    assert (len(set(addresses)), len(set(rates)), len(set(buffers))) == (1, 3, 1)


def test_a_resume_and_the_nan_stop(graphs, monkeypatch):
    run_cli(f"{FIT} --trainer.accelerator cpu")
    stop_at(monkeypatch, f"{FIT} {ON_CPU}", 13)
    run_cli(f"fit --ckpt_path {GRAPHED}")
    assert_same_losses(0)
    assert "lower learning rate" in refusal(f"{FIT} {ON_CPU} --optimizer.lr 1e30")


def test_a_failed_capture_falls_back(graphs, monkeypatch):
    def fail(step):
        raise RuntimeError("operation not permitted when stream is capturing\nmore")

    monkeypatch.setattr(graphs, "capture", fail)
    run_cli(f"{FIT} --trainer.accelerator cpu")
    assert run_cli(f"{FIT} {ON_CPU}").count("without CUDA graphs: operation not permitted") == 1
    assert_same_losses(0)


@pytest.mark.parametrize("flag", ["accumulate_grad_batches 2", "gradient_clip_val 1"])
def test_settings_that_rule_it_out_say_so(graphs, flag):
    out = run_cli(f"{FIT} {ON_CPU} --trainer.max_epochs 1 --trainer.{flag}")
    assert "without CUDA graphs: gradients are" in out
    assert graphs.captures == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("optimizer", ["", "--optimizer AdamW", "--optimizer SGD"])
@pytest.mark.parametrize("resumed", [False, True])
def test_real_graphs_give_the_eager_losses(optimizer, resumed, monkeypatch):
    fit = f"{FIT} {optimizer} --trainer.precision 32 --data.augment.shift 0 --optimizer.lr 0.01"
    run_cli(fit)
    if resumed:
        stop_at(monkeypatch, f"{fit} --cuda_graph true", 13)
    out = run_cli(f"fit --ckpt_path {GRAPHED}" if resumed else f"{fit} --cuda_graph true")
    assert "without CUDA graphs" not in out
    assert_same_losses(2e-2)
