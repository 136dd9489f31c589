"""Options that select a command's executor."""

import signal
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from posterity.exceptions import PosterityError

_MAX_WORKERS = 1024


@dataclass(frozen=True)
class ExecutorOptions:
    workers: Annotated[
        int | None,
        Option(min=1, max=_MAX_WORKERS, metavar="N", help="Share the work among N processes."),
    ] = None
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Send the work to the Dask scheduler at this address."),
    ] = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise PosterityError(
                "Give --workers for processes on this machine, or --scheduler for a Dask "
                "cluster, not both."
            )

    @contextmanager
    def open_executor(self) -> Iterator[Executor | None]:
        """Yield the value for `executor=`; None to run in this process."""
        if self.scheduler is not None:
            yield from _connect_to_cluster(self.scheduler)
        elif self.workers is not None:
            yield from _open_process_pool(self.workers)
        else:
            yield None


def _open_process_pool(workers: int) -> Iterator[Executor]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Forking is unsafe with threads. SIG_DFL ends each worker on Ctrl-C without a traceback.
    initializer_arguments = (signal.SIGINT, signal.SIG_DFL)
    with ProcessPoolExecutor(
        workers, get_context("spawn"), signal.signal, initializer_arguments
    ) as pool:
        yield pool


def _connect_to_cluster(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise PosterityError(
            "--scheduler needs Dask. Install it with: pip install 'posterity[dask]'"
        ) from None
    if not address.strip():
        raise PosterityError("--scheduler is empty. Give the address that `dask scheduler` prints.")
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise PosterityError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that "
            "`dask scheduler` prints."
        ) from None
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker. Start one with: dask worker {address}", file=sys.stderr)
        yield client
