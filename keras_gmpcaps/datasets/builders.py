"""The paper's six data sets as TFDS builders. Importing this module registers them.

config = tfds.download.DownloadConfig(manual_dir="cedar", try_download_gcs=False)
tfds.load("gmpcaps_cedar", download_and_prepare_kwargs={"download_config": config})
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from keras_gmpcaps.datasets.readers import published
from keras_gmpcaps.datasets.readers.published import DATASETS
from keras_gmpcaps.images import InputSpec, decoding

Examples = Iterable[tuple[np.ndarray, int]]


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the data set's original files into `manual_dir`."
    shape: Any = (None, None, 1)
    names: Sequence[str] = tuple("0123456789")

    def _info(self) -> tfds.core.DatasetInfo:
        self._name = self.name.removeprefix("gmpcaps_")
        if self._name in published.SIGNATURES:
            self.names = [str(n + 1) for n in range(published.SIGNATURES[self._name][1])]
        features = {
            "image": tfds.features.Image(shape=self.shape),
            "label": tfds.features.ClassLabel(names=list(self.names)),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=DATASETS[self._name].terms,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        folder = Path(dl_manager.manual_dir)
        if self._name in published.SIGNATURES:  # raw scans, for which the publishers give no split
            paths, labels = published.signature_files(self._name, folder)
            scans = (np.asarray(decoding.decode(path, 1))[..., None] for path in paths)
            return {"train": self._generate_examples(zip(scans, labels, strict=True))}
        data = DATASETS[self._name].read(folder, InputSpec(input_shape=self.shape))
        return {
            name: self._generate_examples(zip(split.images, split.labels, strict=True))
            for name, split in (("train", data.train), ("test", data.test))
        }

    def _generate_examples(self, examples: Examples) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, (image, label) in enumerate(examples):
            yield index, {"image": image, "label": int(label)}


class GmpcapsMnist(_Builder):
    shape = (28, 28, 1)


class GmpcapsSvhn(_Builder):
    MANUAL_DOWNLOAD_INSTRUCTIONS = DATASETS["svhn"].advice
    shape = (32, 32, 3)


class GmpcapsCcube(_Builder):
    MANUAL_DOWNLOAD_INSTRUCTIONS = DATASETS["ccube"].advice
    shape, names = (32, 32, 1), tuple(published.LETTERS)


class GmpcapsCedar(_Builder):
    MANUAL_DOWNLOAD_INSTRUCTIONS = DATASETS["cedar"].advice


class GmpcapsMcyt(_Builder):
    MANUAL_DOWNLOAD_INSTRUCTIONS = DATASETS["mcyt"].advice


class GmpcapsUtsig(_Builder):
    MANUAL_DOWNLOAD_INSTRUCTIONS = DATASETS["utsig"].advice
