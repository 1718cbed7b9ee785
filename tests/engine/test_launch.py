import time
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
import torch.distributed as dist
import torch.multiprocessing
from detectron2.utils import comm

from oshot_sga.engine import launch


def wait_in_vain(rank, given_up):
    """The second worker never comes, so the first must give up when our timeout says."""
    assert comm._get_global_gloo_group() is not dist.group.WORLD
    if rank == 0:
        with pytest.raises(RuntimeError, match="Timed out waiting 100ms"):
            comm.all_gather("anybody?")
        given_up.touch()
    for _ in range(600):
        if not given_up.exists():
            time.sleep(0.1)


def join_as_on_gpus(rank, folder):
    start = dist.init_process_group

    def start_patiently(backend, url, _, *place):  # the workers may start far apart
        start(backend, url, timedelta(minutes=5), *place)
        with mock.patch.object(dist, "get_backend", return_value="nccl"):
            comm._get_global_gloo_group()

    main = partial(wait_in_vain, rank, folder / "given_up")
    with (
        mock.patch.object(dist, "init_process_group", start_patiently),
        mock.patch.object(launch, "_PATIENCE", timedelta(milliseconds=100)),
    ):
        launch._join(main, False, (folder / "rendezvous").as_uri(), rank, 2, rank, 2)


@pytest.mark.slow
def test_our_timeout_holds_in_the_group_that_detectron2_makes_under_nccl(tmp_path):
    torch.multiprocessing.spawn(join_as_on_gpus, (tmp_path,), nprocs=2)
    assert (tmp_path / "given_up").exists()
