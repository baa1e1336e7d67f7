"""Workers on a Dask cluster. They are sent decoded clips, and so need no copy of the videos."""

import logging
import pickle
import socket
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.comm.core import CommClosedError

from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.job import WorkerJob
from cabinbench.bench.evaluation.outcomes import JudgedVideo, PendingVideo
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
        self._evaluator: Evaluator | None = None

    def teardown(self, worker: Any) -> None:
        self._owner.submit(self._held.close)
        self._owner.shutdown(wait=False)

    def judge(self, group: Sequence[PendingVideo]) -> list[JudgedVideo]:
        return self._owner.submit(self._judge, group).result()

    def _judge(self, group: Sequence[PendingVideo]) -> list[JudgedVideo]:
        self._evaluator = self._evaluator or self._held.enter_context(
            pickle.loads(self._job).open(self._threads)
        )
        return self._evaluator.judge(group)


def _judge(plugin: str, group: bytes) -> list[JudgedVideo] | CabinbenchError:
    """An error is returned, since Dask would log a raised one along with the frames."""
    worker: Any = get_worker()
    try:
        judged: list[JudgedVideo] = worker.plugins[plugin].judge(pickle.loads(group))
    except (CabinbenchError, OSError) as error:
        return EngineError(f"the worker {worker.name} on {socket.gethostname()}: {error}")
    return judged


class Cluster:
    def __init__(self, client: Any, plugin: str, evaluator: Evaluator) -> None:
        self._client, self._plugin, self._was_empty = client, plugin, False
        self._card, self._saved = evaluator.engines[0].card, evaluator.saved

    def map(self, groups: Iterable[Sequence[PendingVideo]]) -> Iterator[list[JudgedVideo]]:
        left, pending, arrived = iter(groups), set[Any](), Event()
        while True:
            for group in islice(left, max(0, self._room() - len(pending))):
                read = pickle.dumps([video.with_frames(self._card, self._saved) for video in group])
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
        """Two groups a worker, so that none waits for the network."""
        workers = len(self._client.nthreads())
        if not workers and not self._was_empty:
            _log.warning("the cluster has no workers; waiting for one")
        self._was_empty = not workers
        return 2 * max(1, workers)


@contextmanager
def open_cluster(
    address: str, evaluator: Evaluator, job: WorkerJob, run: Path
) -> Iterator[Cluster]:
    # Named after the run, so that carrying on frees the engines that a killed command left.
    plugin = f"cabinbench-{hash_json([socket.gethostname(), uuid.getnode(), str(run.resolve())])}"
    with _connected(address) as client:
        try:
            client.register_plugin(_Engines(cloudpickle.dumps(job)), name=plugin)
            yield Cluster(client, plugin, evaluator)
        except KilledWorker:
            raise EngineError("one clip kept killing its worker; memory may be short") from None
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
