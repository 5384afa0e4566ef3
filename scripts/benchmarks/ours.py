"""Our side, where it is not a command. Usage: ours.py FUNCTION ARGUMENTS..."""

import statistics
import sys
import time

import project


def fit(name, root, batch_size, epochs):
    """LeNet as in the recipe cifar10_lenet."""
    import torch

    from project.data.digits import Digits
    from project.data.public import CIFAR10
    from project.nets.lenet import LeNet

    sizes = {"batch_size": int(batch_size), "val_fraction": 0}
    data = Digits(**sizes) if name == "Digits" else CIFAR10(root, **sizes)
    net = LeNet(10, *data.get_spec().shape[:2])
    optimizer = torch.optim.SGD(net.parameters(), 0.001, 0.9)
    project.fit(net, data, optimizer=optimizer, epochs=int(epochs), precision=32)


def test(run):
    print("accuracy", project.load(run).test()["test/acc"])


def predict(run, folder):
    project.load(run).predict(folder)


def read_pixels(path):
    from project.data.pixels import Pixels

    started = time.perf_counter()
    Pixels(path).read("train")
    print("reading", time.perf_counter() - started)


def group_copies(root):
    """All that keeping copies together adds to a fit."""
    from project.data.photos import Photos

    data = Photos(root)
    images, started = data.read("train"), time.perf_counter()
    data.copies_in(images)
    print("reading", time.perf_counter() - started)


def find_copies(count):
    """Among made-up pictures, which are drawn as they are asked for."""
    import torch

    from project.files import copies

    seeds = torch.randint(256, (int(count), 3, 6, 8), dtype=torch.uint8)
    started = time.perf_counter()
    copies.find_copies(
        lambda ids: torch.nn.functional.interpolate(seeds[ids], 224, mode="bilinear"), len(seeds)
    )
    print("reading", time.perf_counter() - started)


def cifar10_job(recipe, root, *flags):
    from project.engine.experiment import Experiment
    from project.engine.recipes import read_recipe

    return Experiment(
        [read_recipe(recipe)], [f"--data.root={root}", "--pictures=false", *flags]
    ).job()


def steps(root):
    """The fast CNN's step in the Trainer and in a bare loop, taking turns in one process."""
    import lightning
    import torch

    class TakeTurns(lightning.Callback):
        def on_train_epoch_start(self, trainer, task):
            self.started = clock()

        def on_validation_start(self, trainer, task):
            inside.append((clock() - self.started) / 40)
            optimizer, images = trainer.optimizers[0], job.data.images("train")
            task.train()
            started = clock()
            for ids in images.ids[torch.randperm(len(images))].split(256)[:40]:
                x = images.source[ids].permute(0, 3, 1, 2) / 255
                (x,) = job.data.augment.move([x.to(task.device)], ids.to(task.device), 0)
                with trainer.precision_plugin.forward_context(), torch.enable_grad():
                    loss = task.criterion(task.net(x), images.targets[ids].to(x.device))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            bare.append((clock() - started) / 40)
            task.eval()

    def clock():
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    from project.engine import fitting

    inside, bare = [], []
    job = cifar10_job(
        "cifar10",
        root,
        "--data.augment.grow=[]",
        "--trainer.max_epochs=7",
        "--trainer.limit_train_batches=40",
    )
    job.flags["callbacks"] = [TakeTurns()]
    fitting.fit(job, str)
    print("ours", statistics.median(inside), "\nbare", statistics.median(bare))


def warm_speedrun(root, seeds):
    """After a warm-up run: from the first step to the end of the test, with the graphs' capture."""
    from project.engine import evaluation, fitting

    times, scores = [], []
    for seed in range(int(seeds) + 1):
        job = cifar10_job("cifar10_speedrun", root, f"--seed_everything={seed}", "--save=none")
        job.data.split("test")
        history = fitting.fit(job, str)
        started = time.perf_counter()
        scores.append(evaluation.evaluate(job, "test", history.folder.path)[0]["test/acc"])
        times.append(history.rows[-1]["elapsed"] + time.perf_counter() - started)
    print("accuracy", statistics.mean(scores[1:]), "\nwarm", statistics.mean(times[1:]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
