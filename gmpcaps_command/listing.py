"""`gmpcaps list`, from the zoo's files alone."""

import contextlib
import json
from pathlib import Path


def print_entries() -> None:
    rows = [("name", "parameters", "test accuracy", "description")]
    for path in sorted(_zoo().glob("*/recipe.json")):
        about = json.loads(path.read_bytes()).get("description", "")
        rows.append((path.parent.name, *_figures(path.with_name("metrics.json")), about))
    width = max(len(row[0]) for row in rows)
    for name, parameters, accuracy, about in rows:
        print(f"{name:{width}}  {parameters:>10}  {accuracy:>13}  {' '.join(about.split())}")


def _zoo() -> Path:
    """A wheel carries it inside the package; a checkout has it beside the package."""
    packaged = Path(__file__).parent.with_name("keras_gmpcaps") / "zoo_data"
    return packaged if packaged.is_dir() else Path(__file__).parent.with_name("zoo")


def _figures(path: Path) -> tuple[str, str]:
    """Parameters and test accuracy. A model that a user saved may have neither."""
    if not path.exists():
        return "", "recipe only"
    parameters = accuracy = ""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        parameters = f"{json.loads(path.read_bytes())['parameters']:,}"
    with contextlib.suppress(KeyError, TypeError, ValueError):
        accuracy = f"{json.loads(path.read_bytes())['test']['accuracy']:.2%}"
    return parameters, accuracy
