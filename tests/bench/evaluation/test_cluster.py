"""A real Dask scheduler and two workers, on the loopback interface."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

import dask
import pytest
from distributed import Client

from cabinbench import workflows
from cabinbench.bench.evaluation.executors import cluster as executor
from cabinbench.bench.evaluation.executors import job
from tests.support import read_records

ATTACKS = ["noise:eps=8", "bsc:queries=30,size=6"]
pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@dataclass
class Cluster:
    address: str
    workers: list


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With TLS, set up as the manual says."""
    folder = tmp_path_factory.mktemp("cluster")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=rack -keyout rack.key -out rack.pem"
    subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)
    keys = {"cert": str(folder / "rack.pem"), "key": str(folder / "rack.key")}
    tls = {"ca-file": keys["cert"], **dict.fromkeys(("scheduler", "worker", "client"), keys)}
    settings = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
    (folder / "dask.yaml").write_text(json.dumps(settings))
    flat = {"require-encryption": True, "tls.ca-file": keys["cert"]}
    flat |= {f"tls.client.{name}": file for name, file in keys.items()}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with (
        ExitStack() as held,
        dask.config.set({f"distributed.comm.{k}": v for k, v in flat.items()}),
    ):

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *local, "--protocol", "tls"]
            environment = os.environ | {"DASK_CONFIG": str(folder / "dask.yaml")}
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stderr=subprocess.DEVNULL
            )
            held.enter_context(process)
            held.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        file = folder / "scheduler.json"
        while not (file.exists() and file.read_text().strip().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        workers = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield Cluster(address, workers)


def test_an_unlike_worker_stops_the_run(cluster, cli, watcher, grey_clips, tmp_path, monkeypatch):
    described = job.describe_device
    monkeypatch.setattr(
        job, "describe_device", lambda judges: described(judges) | {"device": "Orin"}
    )
    done = cli("evaluate", watcher, grey_clips, "--out", tmp_path, "--scheduler", cluster.address)
    done.refused("the command's is Orin", "aren't pooled")
    assert not (tmp_path / "results.json").exists()


def test_a_cluster_gives_the_same_verdicts_even_if_a_worker_is_killed(
    cluster, watcher, scenes, tmp_path
):
    def killing(items, title):
        for number, item in enumerate(items):
            if (title, number) == ("Judging clips", 5):
                cluster.workers[0].kill()
            yield item

    options = {"attacks": ATTACKS, "save_clips": True}
    workflows.evaluate(watcher, scenes, out=tmp_path / "here", **options)
    options |= {"scheduler": cluster.address, "progress": killing}
    workflows.evaluate(watcher, scenes, out=tmp_path / "there", **options)
    assert cluster.workers[0].poll() is not None
    assert read_records(tmp_path / "there") == read_records(tmp_path / "here")


def test_a_scheduler_that_is_not_there_is_named(cli, watcher, grey_clips, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tls://127.0.0.1:{unused.getsockname()[1]}"
        done = cli("evaluate", watcher, grey_clips, "--out", tmp_path, "--scheduler", address)
    done.refused("no Dask scheduler answers at", address)
