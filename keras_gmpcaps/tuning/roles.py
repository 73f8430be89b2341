"""This command's part in a sweep across machines, which Keras Tuner's variables give."""

import os
from collections.abc import Callable
from typing import Literal

from keras_gmpcaps.utils.errors import UserError

_IP, _PORT, _NAME = "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"
_PATIENCE = 60  # seconds


def role(num_workers: int, overwrite: bool) -> Literal["alone", "chief", "worker"]:
    if _IP not in os.environ:
        return "alone"
    if not (os.environ.get(_NAME) and _PORT in os.environ):
        raise UserError(f"{_IP} needs {_PORT} and {_NAME}.")
    if num_workers > 1 or overwrite:
        raise UserError(f"With {_IP} set, leave out --workers and --overwrite.")
    return "chief" if "chief" in os.environ[_NAME] else "worker"


def wait_for_chief(announce: Callable[[str], None]) -> None:
    """Keras Tuner itself would wait for an hour, in silence."""
    import grpc

    address = f"{os.environ[_IP]}:{os.environ[_PORT]}"
    announce(f"Looking for the chief at {address}.")
    with grpc.insecure_channel(address) as channel:
        ready = grpc.channel_ready_future(channel)
        try:
            ready.result(_PATIENCE)
        except grpc.FutureTimeoutError:
            ready.cancel()
            raise UserError(
                f"No chief answered at {address} in {_PATIENCE:g} seconds. Check {_IP} and "
                f"{_PORT}, and that the chief has started and not yet finished."
            ) from None
