import os
import threading
from importlib.util import find_spec

import pytest

from tests.ros.isolation import require_isolation


@pytest.fixture(autouse=True)
def _isolated_ros():
    if find_spec("rclpy") is None:
        pytest.skip("it needs rclpy; run scripts/check-ros")
    try:
        require_isolation()
    except SystemExit as refusal:
        pytest.fail(str(refusal))


@pytest.fixture
def peer(_isolated_ros):
    """A plain rclpy node that is being spun, to stand for the rest of the car."""
    import rclpy
    from rclpy.executors import SingleThreadedExecutor

    rclpy.init(args=[], context=(context := rclpy.Context()))
    node = rclpy.create_node(f"peer_{os.getpid()}", context=context)
    executor, stop = SingleThreadedExecutor(context=context), threading.Event()
    executor.add_node(node)

    def spin():
        while not stop.is_set():
            executor.spin_once(timeout_sec=0.05)

    (thread := threading.Thread(target=spin)).start()
    yield node
    stop.set()
    thread.join()
    executor.shutdown()
    node.destroy_node()
    context.shutdown()
