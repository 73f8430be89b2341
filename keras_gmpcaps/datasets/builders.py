"""The paper's six data sets as TFDS builders. Importing this module registers them.

config = tfds.download.DownloadConfig(manual_dir="cedar", try_download_gcs=False)
tfds.load("gmpcaps_cedar", download_and_prepare_kwargs={"download_config": config})
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from keras_gmpcaps.datasets.arrays import Dataset
from keras_gmpcaps.datasets.readers import ccube, mnist, signatures, svhn
from keras_gmpcaps.datasets.readers.folders import Tree
from keras_gmpcaps.images import decoding

Examples = Iterable[tuple[np.ndarray, int]]


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the data set's original files into `manual_dir`."
    shape: tuple[int | None, ...]
    names: Sequence[str] = tuple("0123456789")
    terms: str

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=self.shape),
            "label": tfds.features.ClassLabel(names=list(self.names)),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.terms,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        splits = self._splits(Path(dl_manager.manual_dir))
        return {name: self._generate_examples(examples) for name, examples in splits.items()}

    def _generate_examples(self, examples: Examples) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, (image, label) in enumerate(examples):
            yield index, {"image": image, "label": int(label)}

    def _splits(self, folder: Path) -> dict[str, Examples]:
        raise NotImplementedError


def _published(data: Dataset) -> dict[str, Examples]:
    splits = {"train": data.train, "test": data.test}
    return {name: zip(x.images, x.labels, strict=True) for name, x in splits.items()}


class GmpcapsMnist(_Builder):
    shape, terms = (28, 28, 1), mnist.TERMS["mnist"]

    def _splits(self, folder: Path) -> dict[str, Examples]:
        return _published(mnist.load(folder))


class GmpcapsSvhn(_Builder):
    MANUAL_DOWNLOAD_INSTRUCTIONS = svhn.ADVICE
    shape, terms = (32, 32, 3), svhn.TERMS

    def _splits(self, folder: Path) -> dict[str, Examples]:
        return _published(svhn.load(folder))


class GmpcapsCcube(_Builder):
    MANUAL_DOWNLOAD_INSTRUCTIONS = ccube.ADVICE
    shape, names, terms = (32, 32, 1), tuple(ccube.LETTERS), ccube.TERMS

    def _splits(self, folder: Path) -> dict[str, Examples]:
        return _published(ccube.load(folder))


class _Signatures(_Builder, skip_registration=True):  # type: ignore[call-arg]
    """Raw grey scans, each at its own size. The publishers give no split, so all are `train`."""

    shape = (None, None, 1)

    def __init__(self, **kwargs: Any) -> None:
        self._corpus = self.name.removeprefix("gmpcaps_")
        corpus = signatures.CORPORA[self._corpus]
        self.names, self.terms = [str(n + 1) for n in range(corpus.writers)], corpus.terms
        super().__init__(**kwargs)

    def _splits(self, folder: Path) -> dict[str, Examples]:
        paths, labels = signatures.files(self._corpus, Tree(folder))
        scans = (np.asarray(decoding.decode(path, 1))[..., None] for path in paths)
        return {"train": zip(scans, labels, strict=True)}


class GmpcapsCedar(_Signatures):
    MANUAL_DOWNLOAD_INSTRUCTIONS = signatures.advice("cedar")


class GmpcapsMcyt(_Signatures):
    MANUAL_DOWNLOAD_INSTRUCTIONS = signatures.advice("mcyt")


class GmpcapsUtsig(_Signatures):
    MANUAL_DOWNLOAD_INSTRUCTIONS = signatures.advice("utsig")
