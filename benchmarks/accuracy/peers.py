"""What cleanlab's Datalab and CleanVision find with their defaults, on our features and files."""

import importlib.util
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

ARE_INSTALLED = all(map(importlib.util.find_spec, ("cleanlab", "cleanvision", "datasets")))
_SPOILED = "dark", "light", "blurry", "low_information"


def find(features: np.ndarray, labels: np.ndarray, files: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the columns of our own table. Either library may report a copy."""
    from cleanlab import Datalab
    from cleanvision import Imagelab

    points = normalize(features - features.mean(axis=0))
    tuned = LogisticRegressionCV(Cs=[0.3, 3, 30], cv=3, scoring="neg_log_loss", max_iter=200)
    probabilities = cross_val_predict(tuned, points, labels, method="predict_proba")
    lab = Datalab({"label": labels}, label_name="label", verbosity=0)
    wanted: dict[str, dict] = {"label": {}, "outlier": {}, "near_duplicate": {}}
    lab.find_issues(features=features, pred_probs=probabilities, issue_types=wanted)
    issues, pictures = lab.get_issues(), Imagelab(filepaths=list(files), verbose=False)
    pictures.find_issues(n_jobs=1, verbose=False)
    seen = pictures.issues.loc[list(files)]
    copies = seen.is_near_duplicates_issue | seen.is_exact_duplicates_issue
    return {
        "is_right": probabilities.argmax(axis=1) == labels,
        "suspicion": 1 - issues.label_score.to_numpy(),
        "wrong_labels": issues.is_label_issue.to_numpy(),
        "copies": issues.is_near_duplicate_issue.to_numpy() | copies.to_numpy(),
        "strays": issues.is_outlier_issue.to_numpy(),
        "spoiled": seen[[f"is_{x}_issue" for x in _SPOILED]].any(axis=1).to_numpy(),
    }
