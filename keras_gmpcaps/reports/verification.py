"""A verifier's figures on genuine and forged scans."""

from typing import Any

import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference.verifying import Verifier
from keras_gmpcaps.open_set.verification import REFERENCES, Trials, Writer, equal_error
from keras_gmpcaps.zoo.metrics import Score

_ACCEPTED = np.array([0.2, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50]) / 100  # along a curve
RATES = {
    "false_accept": "forgeries accepted",
    "false_reject": "genuine rejected",
    "others_accepted": "others' accepted",
    "equal_error_rate": "equal error rate",
}


def percents(rates: dict[str, Any]) -> list[str]:
    return ["-" if rates[key] is None else f"{rates[key]:.1%}" for key in RATES]


def figures(verifier: Verifier, writers: list[Writer]) -> dict[str, Any]:
    """The error rates at its threshold and at the best one, for one reference and for five."""
    rates = []
    for count in (1, REFERENCES):
        trials = Trials.of(writers, count, verifier.usual)
        own: dict[str, Any] = {"references": count, **trials.errors(verifier.threshold)}
        rates.append(own | _trade_off(trials))
    return {"writers": len(writers), "threshold": verifier.threshold, "rates": rates}


def _trade_off(trials: Trials) -> dict[str, Any]:
    if not len(trials.forged):
        return {"equal_error_rate": None, "equal_error_threshold": None, "curve": []}
    rate, best = equal_error(trials.genuine, trials.forged)
    thresholds = np.quantile(trials.forged, 1 - _ACCEPTED).round(4).tolist()
    curve = [{"threshold": x, **trials.errors(x)} for x in thresholds]
    return {"equal_error_rate": rate, "equal_error_threshold": best, "curve": curve}


def score(verifier: Verifier, writers: list[Writer]) -> Score:
    """The share of right decisions with five references. `images` counts the decisions."""
    trials = Trials.of(writers, REFERENCES, verifier.usual)
    impostors = trials.forged if len(trials.forged) else trials.others
    wrong = (trials.genuine < verifier.threshold).sum() + (impostors >= verifier.threshold).sum()
    count = len(trials.genuine) + len(impostors)
    return Score(1 - int(wrong) / count, int(wrong), count)


def evaluate(verifier: Verifier, split: Split) -> dict[str, Any]:
    return {"images": len(split), **figures(verifier, verifier.writers(split))}
