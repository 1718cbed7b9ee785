"""Running a function on every worker: started here, by torchrun, or alone."""

import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import wait
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
import torch.distributed as dist
from detectron2.utils import comm

from oshot_sga.engine import compat
from oshot_sga.utils.console import run_command
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.signals import on_stop_signal

#: Workers wait this long for one that is still evaluating its share or saving.
_PATIENCE = timedelta(hours=2)
#: Once a worker has failed, the others get this many seconds to end by themselves.
_GRACE = 10
#: The workers' last words must fit into a pipe that is read only once they have ended.
_LONGEST_MESSAGE = 4000


def launch(
    main: Callable[[], int | None],
    *,
    on_gpu: bool,
    workers: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> int | None:
    """Run `main` in `workers` processes on each machine, and return the exit status."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        local_rank, local_size, rank, size = (
            int(os.environ[name])
            for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE")
        )
        _check_gpus(on_gpu, local_size)
        return _join(main, on_gpu, "env://", local_rank, local_size, rank, size)
    if min(workers, machines) < 1 or not 0 <= machine_rank < machines:
        raise UserError("--num-gpus and --num-machines start at 1, and --machine-rank at 0.")
    if workers * machines == 1:
        return main()
    _check_gpus(on_gpu, workers)
    if machines > 1 and url == "auto":
        raise UserError("Several machines need --dist-url tcp://HOST:PORT, of machine 0.")
    with tempfile.TemporaryDirectory() as folder:
        # Meeting through a file needs no port, so jobs on one machine cannot collide.
        url = Path(folder, "rendezvous").as_uri() if url == "auto" else url
        first, size = machine_rank * workers, workers * machines
        return _supervise(
            [(main, on_gpu, url, n, workers, first + n, size) for n in range(workers)]
        )


def _check_gpus(on_gpu: bool, workers: int) -> None:
    if on_gpu and workers > torch.cuda.device_count():
        raise UserError(f"{workers} workers need as many GPUs; {torch.cuda.device_count()} found.")


def _supervise(arguments: list[tuple]) -> int:
    """Pass stop signals on to the workers, and end them all when one fails."""
    context = multiprocessing.get_context("spawn")
    failures = context.SimpleQueue()
    processes = [context.Process(target=_worker, args=(failures, *args)) for args in arguments]
    for process in processes:
        process.start()
    running: dict = {process.sentinel: process for process in processes}
    status = 0

    def pass_on(number: int) -> None:
        for process in running.values():
            os.kill(process.pid, number)

    with on_stop_signal(pass_on):
        while running and (ended := wait(list(running), _GRACE if status else None)):
            for sentinel in ended:
                process = running.pop(sentinel)
                process.join()
                status = status or process.exitcode or 0
    for process in running.values():
        process.kill()
    if not failures.empty():  # the first is the cause; the others repeat it or follow from it
        message, status = failures.get()
        print(message, file=sys.stderr)
    return 128 - status if status < 0 else status


def _worker(
    failures: SimpleQueue, main: Callable[[], int | None], on_gpu: bool, url: str, *place: int
) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // place[1], 1))
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def report(message: str, status: int) -> None:
        failures.put((message[-_LONGEST_MESSAGE:], status))

    try:
        sys.exit(run_command(_join, main, on_gpu, url, *place, report=report))
    except Exception:
        report(traceback.format_exc(), 1)
        sys.exit(1)


def _end_with_parent() -> None:
    """A worker that outlived a killed job would go on writing to its folder."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _join(
    main: Callable[[], int | None],
    on_gpu: bool,
    url: str,
    local_rank: int,
    local_size: int,
    rank: int,
    size: int,
) -> int | None:
    # Gloo and NCCL chat on standard output, which is for results.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    if on_gpu:
        torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl" if on_gpu else "gloo", url, _PATIENCE, size, rank)
    compat.create_local_process_group(local_size)
    # Under NCCL, Detectron2 gathers through a gloo group of its own, made with torch's 30 minutes.
    # An old torch ignores this, so a long wait also starts with `comm.synchronize`.
    dist.distributed_c10d._set_pg_timeout(_PATIENCE, comm._get_global_gloo_group())
    status = main()
    dist.destroy_process_group()
    return status
