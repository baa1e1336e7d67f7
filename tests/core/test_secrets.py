"""No camera's secret is shown, and no file's name is changed."""

import json
import random
import string
import subprocess
import traceback

import pytest

from cabinbench import workflows
from cabinbench.core.secrets import redact, redact_message, source_names
from tests.footage import command, only, watched, write_drive
from tests.rtsp_server import free_port

SHOWN = {
    "rtsp://camera:554/cabin/1": "rtsp://camera:554/cabin/1",
    "udp://@:5000": "udp://@:5000",
    "rtsp://admin:hunter2@camera:554/a": "rtsp://***@camera:554/a",
    "RTSP://admin:hunter2@[::1]:554/a": "RTSP://***@[::1]:554/a",
    "rtsp://admin:a/b@c hunter2#@camera/a": "rtsp://***@camera/a",
    "rtsp://admin:hunter2%40camera/a": "rtsp://***",
    "rtsp://admin:1234?hunter2@camera/a": "rtsp://***",
    "rtsp://camera/a?user=admin&password=ab&hunter2": "rtsp://camera/a?***",
    "rtsp://camera/a?u=admin&p=hunter2": "rtsp://camera/a?***",
    "rtsp://camera?hunter2=": "rtsp://camera?***",
    "rtsp://camera/a?p=ab@hunter2": "rtsp://camera/a?***",
    "rtsp://admin:x@10.0.0.7:554/a?p=ab@hunter2": "rtsp://***@10.0.0.7:554/a?***",
    "rtsp://admin:x@camera:554/a?p=ab@hunter2": "rtsp://***",
    "rtsp://camera/a.mp4#hunter2": "rtsp://camera/a.mp4#***",
    "rtsp://camera/a;p=hunter2": "rtsp://camera/a;***",
    "rtsp://camera/user=admin&password=hunter2&channel=1": "rtsp://camera/***",
    "rtsp://camera/live/user=admin_password=hunter2_channel=1.sdp?real": "rtsp://camera/live/***",
    "rtsp:/admin:hunter2@camera/a": "rtsp:/***@camera/a",
    "rtsp//admin:hunter2@camera/a": "rtsp//***@camera/a",
    "rtsp;//camera/a?p=hunter2": "rtsp;//camera/a?***",
    "rtsp:admin:hunter2@camera": "***@camera",
    " rtsp://admin:hunter2@camera/a": " rtsp://***@camera/a",
    "admin:hunter2@camera/live.mp4": "***@camera/live.mp4",
    "10.0.0.7:554/user=admin&p=hunter2": "10.0.0.7:554/***",
    "camera/live?p=hunter2": "camera/live?***",
    "user-pw=hunter2": "user-pw=***",
    'gst:rtspsrc location=rtsp://camera user-pw="a\\" ! hunter2" ! decodebin': (
        "gst:rtspsrc location=rtsp://camera user-pw=*** ! decodebin"
    ),
    "gst:rtspsrc location='rtsp://a:b hunter2@camera/a?p=hunter2' latency=0 ! decodebin": (
        "gst:rtspsrc location=rtsp://***@camera/a?*** latency=0 ! decodebin"
    ),
    'gst:souphttpsrc extra-headers="a,Authorization=hunter2" proxy-pw = a!hunter2 ! jpegdec': (
        "gst:souphttpsrc extra-headers=*** proxy-pw = *** ! jpegdec"
    ),
    "gst:rtsp://a:hunter2@camera ! a/b,width=8": "gst:rtsp://***@camera ! a/b,width=8",
    "udpsrc port=1 ! application/x-srtp,srtp-key=(buffer)hunter2 ! srtpdec": (
        "udpsrc port=1 ! application/x-srtp,srtp-key=*** ! srtpdec"
    ),
    "sink location=rtsp://camera/a?p=hunter2": "sink location=rtsp://camera/a?***",
}
FILES = [
    "passengers=2/a.mp4",
    "a:b@c.mp4",
    "drive.mp4@0-2",
    "12:30.mp4#1@0.5-",
    "key=1/x.mp4",
    "token=1/x.mp4",
    "pass=3/why?.MKV",
    "rtsp/auth=no/a&b.mp4",
    "10.0.0.7/day=1/x.ts",
    "data/14:05@cabin/x.mp4",
    "key=1/frames",
]


@pytest.mark.parametrize("address", SHOWN)
def test_an_address_is_shown_without_its_secrets(address):
    assert redact(address) == SHOWN[address] == redact(SHOWN[address])
    for quoted in (address, repr(address)):
        said = redact_message(f"{quoted}: no such file; try again", [f"--to={address}"])
        assert "hunter2" not in said and said.endswith(": no such file; try again")


@pytest.mark.parametrize(
    "form",
    [
        "rtsp://admin:{}@camera:554/a",
        "rtsp://admin:{}@10.0.0.7/a?channel=1",
        "rtsp://camera:554/a?p={}&channel=1",
        "rtsp://admin:x@10.0.0.7/a?{}",
        "rtsp://10.0.0.7/user=admin_password={}_channel=1",
        "gst:rtspsrc user-pw='{}' ! decodebin",
    ],
)
def test_no_part_of_any_password_is_shown(form):
    rng, odd = random.Random(0), string.punctuation.replace("'", "").replace("\\", "") + " "
    for _ in range(500):
        password = "".join(rng.choice(["Q", "9", "Q", "@", "/", rng.choice(odd)]) for _ in range(8))
        assert not set("Q9") & set(redact(form.format(password))), password


def test_a_url_that_was_no_argument_is_hidden_in_a_message():
    said = "list.csv, line 2: /data/rtsp:/admin:a hunter2@camera/a?p=hunter2: no such file"
    assert redact_message(said) == "list.csv, line 2: /data/rtsp:/***@camera/a?***: no such file"
    advice = "give rtsp://HOST:8554/NAME, udp://HOST:PORT or rtsp://...; not pgd:eps=8 or a@0-2"
    assert redact_message(advice) == advice


@pytest.mark.parametrize("name", FILES)
def test_a_files_name_is_never_changed(cli, watcher, name):
    assert redact(name) == name
    assert redact_message(f"{name}: it is '{name}'.", [name]) == f"{name}: it is '{name}'."
    cli("run", watcher, name).refused(name.partition("#")[0])


def test_a_file_that_is_named_like_a_url_keeps_its_name(watcher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a:b@c/d?e=f.mkv", "passengers=2/a.mkv", "passengers=3/a.mkv"]
    for name in names:
        write_drive(tmp_path / name, "c")
    assert only(watched(watcher, *names)[0], "start", "sources") == [(names,)]


def test_cameras_that_look_alike_keep_their_names_in_any_order():
    urls = [f"rtsp://camera/a?p={p}&channel={n}" for p, n in (("z", 1), ("y", 2), ("x", 10))]
    names = [f"rtsp://camera/a?*** #{n}" for n in (1, 2, 3)]
    assert source_names(urls) == names == source_names(urls[::-1])[::-1] == source_names(names)


def test_nothing_that_a_run_writes_holds_a_secret(watcher, tmp_path):
    url, summary = f"rtsp://127.0.0.1:{free_port()}/a", tmp_path / "summary.json"
    urls = [f"{url}?u=admin&p=ab&hunter2&channel={n}" for n in (2, 1)]
    options = "--seconds", 0.5, "--summary", summary
    with command("run", watcher, *urls, *options, into=tmp_path / "said") as process:
        assert process.wait(60) == 3
    assert "hunter2" not in "".join(file.read_text() for file in tmp_path.iterdir())
    names = [source["source"] for source in json.loads(summary.read_text())["sources"]]
    assert names == [f"{url}?*** #2", f"{url}?*** #1"]


def test_a_usage_error_does_not_echo_a_secret():
    with command("doctor", "rtsp://127.0.0.1/a?p=a hunter2", stderr=subprocess.PIPE) as process:
        said = process.stderr.read().decode()
    assert "rtsp://127.0.0.1/a?***" in said and "hunter2" not in said


@pytest.mark.parametrize("scheme", ["rtps://", "rtsp:/", "rtsp//", "", "rtsp://a:b/"])
def test_the_python_api_raises_no_secret(watcher, drive, scheme):
    url = f"{scheme}admin:a hunter2@127.0.0.1/a?p=b hunter2"
    for model, source in ((watcher, url), (url, drive)):
        with pytest.raises(workflows.CabinbenchError) as raised:
            watched(model, source)
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))
