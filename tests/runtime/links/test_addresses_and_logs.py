"""What needs neither ROS nor a broker."""

import pytest

from cabinbench.runtime import ros
from cabinbench.runtime.links.listening import find_alarm_source
from tests.ros import isolation
from tests.rtsp_server import wait_until


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("ros2:/cabin/image", "needs the system's rclpy"),
        ("ros2:/cabin/3d", "isn't a topic's name"),
        ("ros2:/cabin?qos=fast", "there is no QoS 'fast'"),
        ("ros2:/cabin?qso=reliable", "did you mean 'qos'"),
    ],
)
def test_a_topic_that_cannot_work_gets_one_line(address, reason, watcher, drive, cli, monkeypatch):
    monkeypatch.setattr(ros, "find_spec", lambda name: None)
    commands = ["run", watcher], ["run", watcher, drive, "--publish"], ["replay", drive, "--to"]
    for words in commands:
        done = cli(*words, address)
        assert done.status == 2 and reason in done.err and done.err.count("\n") == 1


def test_ros_tests_refuse_a_machine_with_a_network(monkeypatch):
    monkeypatch.setattr(isolation, "devices_up", lambda: {"lo", "eth0"})
    with pytest.raises(SystemExit, match="could be heard on eth0"):
        isolation.require_isolation()


def test_a_growing_log_gives_its_new_whole_lines_even_when_rotated(tmp_path):
    log, heard = tmp_path / "alarms.csv", []
    log.write_bytes("\ufefftime;alarm\r\n1;true\r\n".encode())
    with find_alarm_source(str(log)).listen(heard.append), log.open("ab", buffering=0) as file:
        file.write(b"2;false\r\n3;tr")
        wait_until(lambda: heard)
        file.write(b"ue\r\n")
        wait_until(lambda: heard[1:])
        log.rename(tmp_path / "alarms.1.csv")
        log.write_text("time;alarm\n4;false\n")
        wait_until(lambda: heard[2:])
    assert [tuple(row.values()) for row in heard] == [("2", "false"), ("3", "true"), ("4", "false")]
