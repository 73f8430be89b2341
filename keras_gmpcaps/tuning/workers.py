"""Keras Tuner's chief and workers on one machine, talking over loopback."""

import os
import socket
import sys
from concurrent import futures

from keras_gmpcaps.tuning.tuners import Search
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.processes import Call

_HOST = "127.0.0.1"
_RESTARTS = 3  # for each worker


def shares(count: int, num_gpus: int) -> list[dict[str, str]]:
    """The environment that gives each worker a GPU, or else its share of the cores."""
    if not num_gpus:
        threads = str(max(machine.cores() // count, 1))
        names = "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"
        return [{name: os.environ.get(name, threads) for name in names}] * count
    if count > num_gpus:
        raise UserError(f"Each worker takes a GPU, so --workers can be at most {num_gpus} here.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else map(str, range(num_gpus))
    return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus][:count]


def run(search: Search, shares: list[dict[str, str]]) -> None:
    """Do the sweep with a worker for each share. One that dies starts again, on the same trial."""
    with socket.create_server((_HOST, 0)) as free:
        port = str(free.getsockname()[1])
    link = {"KERASTUNER_ORACLE_IP": _HOST, "KERASTUNER_ORACLE_PORT": port, "no_grpc_proxy": _HOST}
    roles: dict[str, dict[str, str]] = {"chief": {}}
    roles |= {f"worker{number}": share for number, share in enumerate(shares)}
    restarts = dict.fromkeys(roles, _RESTARTS) | {"chief": 0}
    running: dict[futures.Future, tuple[str, Call]] = {}
    quiet = search._replace(runner=search.runner._replace(verbose=False))

    def start(role: str) -> None:
        call = Call(quiet.run, env=link | roles[role] | {"KERASTUNER_TUNER_ID": role})
        running[pool.submit(call.result)] = role, call
        gpu = roles[role].get("CUDA_VISIBLE_DEVICES")
        place = f"{_HOST}:{port}" if role == "chief" else f"GPU {gpu}" if gpu else "the CPU"
        print(f"Started {role} on {place}, as process {call.pid}.", file=sys.stderr, flush=True)

    with futures.ThreadPoolExecutor(len(roles)) as pool:
        try:
            for role in roles:
                start(role)
            # The chief can be slow to notice the end, and a late worker would wait for it in vain.
            while len(running) > 1:
                ended = next(futures.as_completed(running))
                role, _ = running.pop(ended)
                if not isinstance(ended.exception(), ChildProcessError):
                    ended.result()
                    if role == "chief":
                        break
                elif restarts[role]:
                    restarts[role] -= 1
                    print(f"Lost {role}. {ended.exception()}", file=sys.stderr, flush=True)
                    start(role)
                else:
                    raise ChildProcessError(
                        f"Lost {role}. {ended.exception()} The same command resumes the sweep."
                    )
        finally:
            for _, call in running.values():
                call.stop()
