"""Joins the processes that train one fit together into torch's process group. Each of them holds one GPU."""

import os
import socket
from datetime import timedelta

import psutil

MEETING_TIME = timedelta(minutes=10)
# One rank may still be fetching its files while the others wait. A lost rank is noticed by the driver, and not by this.
WAITING_TIME = timedelta(hours=6)
# accelerate refuses several RTX 40 GPUs under an older driver without these, even for a fit on one of them.
WITHOUT_PEER_ACCESS = {"NCCL_P2P_DISABLE": "1", "NCCL_IB_DISABLE": "1"}

Address = tuple[str, int]


def listen(host: str) -> socket.socket:
    """Returns the socket at which the ranks will meet. torch's own would listen on every interface."""
    return socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def join(rank: int, ranks: int, first: Address, host: str, listener: socket.socket | None) -> None:
    """Makes this process a rank for the rest of its life. The first rank has the listener, and `host` is its own."""
    import torch
    from accelerate.utils import check_cuda_p2p_ib_support

    # The host's name may resolve to an address that the other nodes cannot reach, whereas they do reach Ray's.
    interfaces = [name for name, own in psutil.net_if_addrs().items() if host in (each.address for each in own)]
    wanted = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), interfaces[0]) if interfaces else {}
    for name, value in (wanted | ({} if check_cuda_p2p_ib_support() else WITHOUT_PEER_ACCESS)).items():
        os.environ.setdefault(name, value)
    descriptor = listener.detach() if listener else None
    store = torch.distributed.TCPStore(*first, ranks, rank == 0, MEETING_TIME, master_listen_fd=descriptor)
    store.set_timeout(WAITING_TIME)
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=WAITING_TIME)


def rank_environment() -> dict[str, object]:
    """Returns what tells accelerate that this process has joined. Each rank sees its own GPU alone, as the first."""
    import torch

    rank, ranks, threads = torch.distributed.get_rank(), torch.distributed.get_world_size(), torch.get_num_threads()
    place = {"RANK": rank, "WORLD_SIZE": ranks, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": ranks}
    return {**place, "OMP_NUM_THREADS": threads}  # or it would choose the threads itself


def is_lost_rank(error: BaseException) -> bool:
    """Returns whether the error only says that another rank no longer answers. gloo has no type for that."""
    import torch

    return isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error)
