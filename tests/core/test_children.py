import os
import subprocess
import sys
import time
from contextlib import nullcontext

import pytest

from cabinbench.core.children import ChildDiedError, ChildProcess
from cabinbench.core.errors import InputError
from tests.bench.timing.test_clean_up import is_running, wait_until


def test_each_child_is_fresh_keeps_its_object_and_prints_apart(capfd):
    with ChildProcess() as first, ChildProcess(env={"ROLE": "second"}) as second:
        assert len({os.getpid(), first.call(os.getpid), second.call(os.getpid)}) == 3
        assert second.call(lambda: os.environ["ROLE"]) == "second"
        first.enter(nullcontext, [1])
        first.call_method("append", 2)
        first.call(lambda: print("noise", flush=True))
        assert first.call_method("copy") == [1, 2]
    assert capfd.readouterr() == ("", "noise\n")


def refuse():
    raise InputError("no such clip")


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (refuse, InputError, "no such clip"),
        (os.abort, ChildDiedError, "Aborted"),
        (lambda: 1 / 0, ChildDiedError, "exit status 1"),
        (lambda: time.sleep(99), TimeoutError, None),
    ],
)
def test_a_failure_is_raised_in_the_parent(function, error, words):
    with ChildProcess() as child, pytest.raises(error, match=words):
        child.call(function, seconds=0.2 if error is TimeoutError else None)


@pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")
def test_a_busy_child_dies_with_a_killed_script_that_has_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text("""
import os, time
from cabinbench.core.children import ChildProcess
def work():
    print(os.getpid(), flush=True)
    time.sleep(99)
with ChildProcess() as child:
    child.call(work)
""")
    command = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as parent:
        child = int(parent.stderr.readline())
        assert is_running(child)
        parent.kill()
    wait_until(lambda: not is_running(child))
