"""From a folder of scans to a served model that names the signer.

Pass a folder with a folder of scans for each person. Without one, three signers are made up.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import keras_gmpcaps as gmp


def made_up(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for signer in "ABC":
        (folder / signer).mkdir(parents=True, exist_ok=True)
        hand = rng.uniform((20, 20), (280, 130), (12, 2))
        for attempt in range(6):
            page = Image.new("L", (300, 150), "white")
            ImageDraw.Draw(page).line(rng.normal(hand, 2).ravel().tolist(), "black", 3)
            page.save(folder / signer / f"{attempt}.png")
    return folder


scans = Path(sys.argv[1]) if sys.argv[1:] else made_up(Path("runs/scans"))
# Made-up signers are easy, so a short run on small pictures will do.
short = {"epochs": 1, "finish_epochs": 0, "input_shape": (32, 32, 1)}
quick: dict = {} if sys.argv[1:] else short

entry = gmp.train("signatures_gmp", "runs/signers", scans, overwrite=True, **quick)
assert entry.metrics is not None
print(f"Accuracy: {entry.metrics['validation']['accuracy']:.1%} of the held-out scans")

signers = gmp.Classifier.load(entry.folder)
for row in signers.predict(scans)[:3]:
    print(row)

gmp.export.saved_model(entry.folder, "runs/signers_served", overwrite=True)
print("Saved runs/signers_served, which takes raw scans of any size")
