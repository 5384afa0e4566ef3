"""The strongest peers, as a capable user would write them. Usage: rivals.py FUNCTION ARGUMENTS"""

import csv
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IS_WIDE = torch.backends.cpu.get_cpu_capability() == "AVX512"
HAS_BF16 = DEVICE == "cuda" or (IS_WIDE and torch.cpu._is_avx512_bf16_supported())


def dino_features(*folders):
    """For each folder of class folders: standardised features, labels and paths."""
    import timm
    from sklearn.preprocessing import StandardScaler
    from torchvision import datasets, transforms

    net = timm.create_model("vit_small_patch14_dinov2.lvd142m", True, num_classes=0, img_size=224)
    net, about = net.eval().to(DEVICE), net.pretrained_cfg
    steps = [transforms.Resize((224, 224)), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(about["mean"], about["std"])])
    found, scaler = [], None
    for folder in folders:
        images = datasets.ImageFolder(folder, transform)
        loader = torch.utils.data.DataLoader(images, 32, num_workers=2)
        with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16, HAS_BF16):
            rows = torch.cat([net(x.to(DEVICE)).float().cpu() for x, _ in loader]).numpy()
        scaler = scaler or StandardScaler().fit(rows)
        found.append((scaler.transform(rows), images.targets, [path for path, _ in images.samples]))
    return found


def probe(root):
    from sklearn.linear_model import LogisticRegression

    train, test = dino_features(f"{root}/train", f"{root}/test")
    print("accuracy", LogisticRegression(C=0.1, max_iter=1000).fit(*train[:2]).score(*test[:2]))


def clean(folder):
    """cleanvision for the images, and cleanlab on the backbone's features for the labels."""
    from cleanlab import Datalab
    from cleanvision import Imagelab
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    pictures = Imagelab(folder)
    pictures.find_issues(verbose=False)
    sets = [
        each for kind in ("exact", "near") for each in pictures.info[f"{kind}_duplicates"]["sets"]
    ]
    ((features, labels, paths),) = dino_features(folder)
    head = LogisticRegression(C=0.1, max_iter=1000)
    chances = cross_val_predict(head, features, labels, cv=5, method="predict_proba")
    lab = Datalab({"y": labels}, label_name="y", verbosity=0)
    lab.find_issues(pred_probs=chances, features=features)
    wrong = np.flatnonzero(lab.get_issues("label")["is_label_issue"])
    twins = lab.get_issues("near_duplicate")["near_duplicate_sets"]
    sets += [
        [paths[n], paths[other]] for n, others in enumerate(twins) for other in others if other > n
    ]
    rows = [(paths[n], "wrong_label", "") for n in wrong]
    odd = np.flatnonzero(lab.get_issues("outlier")["is_outlier_issue"])
    rows += [(paths[n], "outlier", "") for n in odd]
    rows += [(each, "duplicate", first) for first, *rest in sets for each in rest]
    with open("peer.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "finding", "other"), *rows])


def unet(root):
    """On whole images, with flips, cross-entropy plus Dice, and AdamW in one cycle."""
    import segmentation_models_pytorch as smp

    def read(split):
        paths = sorted(Path(root, split, "images").iterdir())
        images = np.stack([np.asarray(Image.open(path)) for path in paths])
        masks = [Image.open(Path(root, split, "masks", f"{x.stem}_mask.png")) for x in paths]
        masks = np.stack([np.asarray(mask.convert("RGB")) for mask in masks])
        classes = np.where(masks[..., 0] > 127, 2, masks[..., 1] > 80).astype(np.uint8)
        return torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(classes)

    def scores(images):
        with torch.autocast(DEVICE, torch.bfloat16, HAS_BF16):
            return net((images.to(DEVICE) / 255 - 0.45) / 0.225).float()

    torch.manual_seed(0)
    (images, masks), (test_images, true) = read("train"), read("test")
    net = smp.Unet("tu-resnet18.a1_in1k", classes=3).to(DEVICE, memory_format=torch.channels_last)
    dice, optimizer = smp.losses.DiceLoss("multiclass"), torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, 5 * -(-len(images) // 8))
    for _ in range(5):
        for ids in torch.randperm(len(images)).split(8):
            sides = [side for side in (-1, -2) if torch.rand(()) < 0.5]
            logits, targets = (
                scores(images[ids].flip(sides)),
                masks[ids].flip(sides).long().to(DEVICE),
            )
            optimizer.zero_grad()
            (torch.nn.functional.cross_entropy(logits, targets) + dice(logits, targets)).backward()
            optimizer.step()
            schedule.step()
    net.eval()
    with torch.no_grad():
        said = torch.cat([scores(part).argmax(1).cpu() for part in test_images.split(8)])
    each = [((said == n) & (true == n)).sum() / ((said == n) | (true == n)).sum() for n in range(3)]
    print("accuracy", float(sum(each) / 3))


def read_csv(path):
    import time

    import pandas

    started = time.perf_counter()
    pandas.read_csv(path)
    print("reading", time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
