"""Workers on a Dask cluster."""

import logging
import pickle
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.comm.core import CommClosedError

from cabinbench.bench.evaluation.executors.job import Job
from cabinbench.core.errors import CabinbenchError, EngineError, MissingPartError, cause_of
from cabinbench.core.hashes import hash_json
from cabinbench.core.secrets import redact

CONNECT_SECONDS = 10
_LOOK_SECONDS = 5
_log = logging.getLogger(__name__)


class _Engines(WorkerPlugin):
    """The scheduler hands it to every worker, also to one that joins or is restarted later."""

    def __init__(self, job: bytes) -> None:
        self._job = job

    def setup(self, worker: Any) -> None:
        self._threads, self._held = worker.state.nthreads, ExitStack()
        self._owner = ThreadPoolExecutor(1)  # an engine stays on the thread that opened it
        self._opened: Any = None

    def teardown(self, worker: Any) -> None:
        self._owner.submit(self._held.close)
        self._owner.shutdown(wait=False)

    def judge(self, task: Any) -> Any:
        return self._owner.submit(self._judge, task).result()

    def _judge(self, task: Any) -> Any:
        self._opened = self._opened or self._held.enter_context(
            pickle.loads(self._job).open(self._threads)
        )
        return self._opened.judge(task)


def _judge(plugin: str, task: bytes) -> Any:
    """An error is returned, since Dask would log a raised one along with the frames."""
    worker: Any = get_worker()
    try:
        return worker.plugins[plugin].judge(pickle.loads(task))
    except (CabinbenchError, OSError) as error:
        return EngineError(f"the worker {worker.name} on {socket.gethostname()}: {error}")


class Cluster:
    def __init__(self, client: Any, plugin: str, pack: Callable[[Any], Any]) -> None:
        self._client, self._plugin, self._was_empty = client, plugin, False
        self._pack = pack

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        left, pending, arrived = iter(tasks), set[Any](), Event()
        while True:
            for task in islice(left, max(0, self._room() - len(pending))):
                read = cloudpickle.dumps(self._pack(task))
                pending.add(future := self._client.submit(_judge, self._plugin, read, pure=False))
                future.add_done_callback(lambda _: arrived.set())
            if not pending:
                return
            arrived.wait(_LOOK_SECONDS)  # more workers may have joined by then
            arrived.clear()
            for future in [future for future in pending if future.done()]:
                pending.remove(future)
                if isinstance(answer := future.result(), CabinbenchError):
                    raise answer
                yield answer

    def _room(self) -> int:
        """Two tasks a worker, so that none waits for the network."""
        workers = len(self._client.nthreads())
        if not workers and not self._was_empty:
            _log.warning("the cluster has no workers; waiting for one")
        self._was_empty = not workers
        return 2 * max(1, workers)


@contextmanager
def open_cluster(
    address: str, job: Job, run: Path, pack: Callable[[Any], Any]
) -> Iterator[Cluster]:
    # Named after the run, so that carrying on frees the engines that a killed command left.
    plugin = f"cabinbench-{hash_json([socket.gethostname(), uuid.getnode(), str(run.resolve())])}"
    with _connected(address) as client:
        try:
            client.register_plugin(_Engines(cloudpickle.dumps(job)), name=plugin)
            yield Cluster(client, plugin, pack)
        except KilledWorker:
            raise EngineError("one video kept killing its worker; memory may be short") from None
        except (CancelledError, ConnectionError, CommClosedError) as error:
            raise EngineError(
                f"lost the scheduler ({cause_of(error, 80)}); run the same command to carry on"
            ) from None
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.unregister_worker_plugin(plugin)


def _connected(address: str) -> Any:
    try:
        return Client(address.strip() or "none", timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise MissingPartError(
            f"no Dask scheduler answers at '{redact(address)}': {cause_of(error, 150)}"
        ) from None
