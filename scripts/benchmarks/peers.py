"""The peers, written as their tutorials teach. Usage: peers.py FUNCTION ARGUMENTS...

Each imports only what it needs, since whole commands are timed.
"""

import sys
import time


def lightning_module(net, make_optimizer):
    import lightning
    import torchmetrics
    from torch.nn import functional as F

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net
            self.train_accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)
            self.test_accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)

        def training_step(self, batch, batch_idx):
            logits = self.net(batch[0])
            loss = F.cross_entropy(logits, batch[1])
            self.train_accuracy(logits, batch[1])
            self.log_dict({"loss": loss, "acc": self.train_accuracy})
            return loss

        def test_step(self, batch, batch_idx):
            self.test_accuracy(self.net(batch[0]), batch[1])
            self.log("accuracy", self.test_accuracy)

        def configure_optimizers(self):
            return make_optimizer(self.parameters())

    return Classifier()


def loader(name, root, train, batch_size, workers):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    mean, std = (0.1307, 0.3081) if name == "MNIST" else (0.5, 0.5)
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])
    dataset = getattr(datasets, name)(root, train, transform)
    return DataLoader(
        dataset, batch_size, train, num_workers=workers, persistent_workers=workers > 0
    )


def lenet(stage, root, batch_size, epochs, workers):
    import lightning
    import torch
    from torch import nn

    net = nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    model = lightning_module(net, lambda weights: torch.optim.SGD(weights, 0.001, 0.9))
    trainer = lightning.Trainer(max_epochs=int(epochs), devices=1)
    data = loader("CIFAR10", root, stage == "fit", int(batch_size), int(workers))
    if stage == "fit":
        trainer.fit(model, data)
        trainer.save_checkpoint("lenet.ckpt")
    else:
        print("accuracy", trainer.test(model, data, "lenet.ckpt")[0]["accuracy"])


def mnist(root, workers):
    """PyTorch's example CNN, stopped at the first epoch that reaches 99%. Looking is not timed."""
    import lightning
    import torch
    from torch import nn

    class StopAt99(lightning.Callback):
        untimed = 0.0

        def on_train_epoch_end(self, trainer, model):
            started = time.perf_counter()
            net.eval()
            with torch.no_grad():
                batches = loader("MNIST", root, False, 1000, 0)
                right = sum(
                    (net(x.to(model.device)).argmax(1).cpu() == y).sum() for x, y in batches
                )
            net.train()
            trainer.should_stop = bool(right >= 9900)
            self.untimed += time.perf_counter() - started
            print(f"\naccuracy {right / 10000:.4f}\nuntimed {self.untimed}")

    def adadelta(weights):
        optimizer = torch.optim.Adadelta(weights, 1.0)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]

    lightning.seed_everything(1)
    net = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU()),
        *(nn.Dropout(0.5), nn.Linear(128, 10)),
    )
    trainer = lightning.Trainer(max_epochs=14, devices=1, callbacks=[StopAt99()])
    trainer.fit(lightning_module(net, adadelta), loader("MNIST", root, True, 64, int(workers)))


def fastai(root):
    from fastai.vision import all as vision

    data = vision.ImageDataLoaders.from_folder(
        f"{root}/train", valid_pct=0.2, seed=0, item_tfms=vision.Resize(224)
    )
    learner = vision.vision_learner(data, "resnet18.a1_in1k", metrics=vision.accuracy, path=".")
    learner.fine_tune(3)
    started = time.perf_counter()
    test = data.test_dl(vision.get_image_files(f"{root}/test"), with_labels=True)
    print("\naccuracy", learner.validate(dl=test)[1])
    print("untimed", time.perf_counter() - started)


def image_folder(folder, workers):
    import torch
    from torch.utils.data import DataLoader
    from torchvision import datasets, models, transforms

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = models.resnet18(num_classes=6).eval().to(device)
    steps = [transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(0.45, 0.22)]
    dataset = datasets.ImageFolder(folder, transforms.Compose(steps))
    with torch.inference_mode():
        batches = DataLoader(dataset, 32, num_workers=int(workers))
        labels = torch.cat([net(images.to(device)).argmax(1) for images, _ in batches]).tolist()
    with open("peer.csv", "w") as file:
        file.writelines(
            f"{path},{n}\n" for (path, _), n in zip(dataset.samples, labels, strict=True)
        )


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
