"""The figures in `metrics.json`. Each is optional, since users save models with their own."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from keras_gmpcaps.tasks.base import Score


class StageScore(msgspec.Struct, frozen=True):
    """A stage that ran. The last one trains on the held-out images too, so it has no accuracy."""

    stage: str
    network: str
    epochs: int
    training_images: int
    val_accuracy: float | None


class Metrics(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """docs/reference/files.md describes each key."""

    parameters: int | None = None
    training_images: int | None = None
    validation: Score | None = None
    test: Score | None = None
    verification: dict[str, dict[str, Any]] | None = None
    forgeries: dict[str, int] | None = None
    stages: list[StageScore] | None = None
    usage: dict[str, dict[str, int]] | None = None
    reweighted: dict[str, int] | None = None
    warnings: list[str] | None = None
    duplicates: list[list[str]] | None = None
    skipped: list[dict[str, str]] | None = None
    enrolled: list[str] | None = None
    enrolled_into: str | None = None
    seed: int | None = None
    seconds: int | None = None
    hardware: str | None = None
    versions: dict[str, str] | None = None
    terms: str | None = None
    history: list[dict[str, float]] | None = None
    first_stage_history: list[dict[str, float]] | None = None

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None) -> Self:
        """Those figures of an `Entry` that have our form."""
        known = {}
        for field in msgspec.structs.fields(cls):
            with contextlib.suppress(msgspec.ValidationError):
                known[field.name] = msgspec.convert((stored or {}).get(field.name), field.type)
        return cls(**known)
