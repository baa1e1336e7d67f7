"""Lists of drives in each form. Every video has 120 frames, at 10 a second."""

import json
import shutil
from fractions import Fraction

import numpy as np
import openpyxl
import pytest

from cabinbench.core.data import frame_times
from cabinbench.core.data.columns import note_once
from cabinbench.core.data.drive_lists import lists_drives, read_drives, read_export
from cabinbench.core.errors import InputError
from tests.support import CARD, write_video

FIGHT = [(4, 7, "fight")]
DRIVE_AND_ACT = "participant_id,file_id,annotation_id,frame_start,frame_end,activity,chunk_id\n"


def write_blank(path, milliseconds=range(0, 12_000, 100), **form):
    return write_video(
        path, np.zeros((len(milliseconds), 16, 16, 3), np.uint8), milliseconds, **form
    )


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    path = tmp_path_factory.mktemp("blank") / "v.mp4"
    return write_blank(path, codec="libx264", pixel_format="yuv420p")


@pytest.fixture
def read(tmp_path, blank):
    note_once.cache_clear()

    def read(name, content, *videos, card=CARD, options=None, **more):
        for video in videos or ["a.mp4"]:
            (tmp_path / video).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(blank, tmp_path / video)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        assert lists_drives(tmp_path / name)
        return read_drives(tmp_path / name, card, options, **more)

    return read


def incidents(drives):
    return {drive.id: [incident[:3] for incident in drive.incidents] for drive in drives}


def annotation(*spans, label="fight", **more):
    values = [{"ranges": [{"start": s, "end": e}], "timelinelabels": [label]} for s, e in spans]
    return {"result": [{"type": "timelinelabels", "value": value} for value in values], **more}


def task(*annotations, video="/data/upload/1/a.mp4", **data):
    return {"id": 1, "data": {"video": video, **data}, "annotations": annotations}


def cvat_task(source="a.mp4", **keys):
    keys = {"id": 1, "name": "Monday", "size": 120, "start_frame": 0, "stop_frame": 119} | keys
    inside = "".join(f"<{key}>{value}</{key}>" for key, value in keys.items())
    return f"<task>{inside}<source>{source}</source></task>"


def track(inside, outside=(), task_id=1):
    boxes = sorted([(frame, 0) for frame in inside] + [(frame, 1) for frame in outside])
    shapes = "".join(f'<box frame="{frame}" outside="{flag}"/>' for frame, flag in boxes)
    return f'<track id="0" label="Fight" task_id="{task_id}">{shapes}</track>'


def cvat(meta, *tracks):
    head = '<?xml version="1.0" encoding="utf-8"?>\n'
    return f"{head}<annotations><meta>{meta}</meta>{''.join(tracks)}</annotations>"


def activitynet(**videos):
    database = {
        name: {"subset": subset, "annotations": [{"label": "Fight", "segment": s} for s in spans]}
        for name, (subset, *spans) in videos.items()
    }
    return {"version": "VERSION 1.3", "database": database}


FORMS = {
    "seconds.csv": "path,start,end,label\na.mp4,4,7,Fight",
    "unlabelled.csv": "drive;onset;duration\na.mp4;0:04;3,0",
    "frames.csv": "video,start_frame,end_frame\na.mp4,40,70",
    "lines.jsonl": '{"video": "a.mp4", "start": 4, "end": 7}\n',
    "studio.json": [task(annotation((41, 70)))],
    "one-task.json": task(annotation((41, 70))),
    "studio-min.json": [
        {"video": "/data/upload/1/a.mp4", "id": 1, "annotator": 1, "annotation_id": 1}
        | {"spans": [{"ranges": [{"start": 41, "end": 70}], "timelinelabels": ["fight"]}]}
    ],
    "sound-track.json": [
        task({"result": [{"value": {"start": 4, "end": 7, "labels": ["fight"]}}]})
    ],
    "cvat.xml": cvat(cvat_task(), track(range(40, 70), [70])),
    "a.xml": cvat("<job><id>3</id></job>", track([40], [70])),
    "activitynet.json": activitynet(a=("validation", [4.0, 7.0])),
    "crime.txt": "a.mp4  Fighting  40  70  -1  -1  \n",
    "act.csv": DRIVE_AND_ACT + "1,a,7,60,70,fight,1\n1,a,7,40,60,fight,0\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_incident_without_decoding(read, name, monkeypatch):
    monkeypatch.delattr(frame_times, "read_timeline")
    (drive,) = read(name, FORMS[name])
    assert (incidents([drive]), drive.excerpt) == ({"a.mp4": FIGHT}, None)


def test_a_table_has_quiet_drives_groups_splits_and_other_cells(read):
    text = (
        "path,start,end,label,driver,split,weather\n"
        "a.mp4,8,9,fight,ann,test,rain\n./a.mp4,1,2,hug,bob,,rain\n"
        "b.mp4,,,,bob,test,sun\nc.mp4,,,,,train,\n"
    )
    drives = read("list.csv", text, "a.mp4", "b.mp4", "c.mp4")
    assert incidents(drives) == {
        "a.mp4": [(1, 2, "hug"), (8, 9, "fight")],
        "b.mp4": [],
        "c.mp4": [],
    }
    assert [(d.group, d.grouped, d.split, d.columns["weather"]) for d in drives] == [
        ("ann", True, "test", "rain"),
        ("ann", True, "test", "sun"),
        ("c.mp4", False, "train", ""),
    ]
    assert [drive.id for drive in read("list.csv", text, split="train")] == ["c.mp4"]


def test_a_spreadsheet_is_a_table(tmp_path, blank):
    book = openpyxl.Workbook()
    for row in (["Incidents in May"], ["Video", "Start", "End"], [str(blank), 4, 7]):
        book.active.append(row)
    book.save(tmp_path / "list.xlsx")
    assert incidents(read_drives(tmp_path / "list.xlsx", CARD)) == {str(blank): FIGHT}


def test_frames_are_timed_by_the_video_where_its_rate_changes(tmp_path):
    write_blank(tmp_path / "a.mkv", [0, 100, 200, 1000, 2000, 2100])
    (tmp_path / "list.txt").write_text("a.mkv Fighting 2 4 -1 -1")
    assert read_drives(tmp_path / "list.txt", CARD)[0].spans_of("fight") == [(0.2, 2)]


def test_edges_from_packets_are_those_from_decoding(blank):
    assert [*frame_times.quick_edges(blank, None)][:-1] == [Fraction(n, 10) for n in range(120)]
    assert [*frame_times.quick_edges(blank, None)] == [*frame_times.edges_of(blank, None)]


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/7/0a1b2c3d-my_drive.mp4", "my drive.mp4"),
        ("/data/upload/7/0a1b2c3d-a.mp4", "media/0a1b2c3d-a.mp4"),
        ("/data/local-files/?d=home/me/car%202/a+b.mp4", "videos/car 2/a+b.mp4"),
        ("s3://bucket/may/car2/a.mp4", "car2/a.mp4"),
        ("https://example.com/car2/a.mp4?token=secret", "car2/a.mp4"),
    ],
)
def test_label_studios_addresses_lead_to_local_files(read, address, file):
    others = ["car1/a.mp4"] if "car2" in file else []
    drives = read("studio.json", [task(annotation((41, 70)), video=address)], file, *others)
    assert incidents(drives) == {file: FIGHT}


@pytest.mark.parametrize(
    ("annotations", "spans"),
    [
        ([annotation((41, 60)), annotation((51, 70))], [(4, 7)]),
        ([annotation((31, 70)), annotation((41, 80)), annotation((101, 110))], [(4, 7)]),
        ([annotation((1, 9)), annotation((41, 70), ground_truth=True)], [(4, 7)]),
        ([annotation((1, 9), was_cancelled=True), annotation()], []),
    ],
)
def test_several_annotators_give_one_truth(read, annotations, spans):
    assert read("studio.json", [task(*annotations)])[0].spans_of("fight") == spans


def test_videos_that_nobody_annotated_are_not_quiet(read, caplog):
    skipped = task(annotation(was_cancelled=True), video="c.mp4")
    tasks = [task(annotation()), task(video="b.mp4"), skipped]
    assert incidents(read("studio.json", tasks, "a.mp4", "b.mp4", "c.mp4")) == {"a.mp4": []}
    withheld = activitynet(x=("validation", [4, 7]), y=("training",), z=("testing",))
    drives = read("net.json", withheld, "v_x.mp4", "v_y.mkv", "v_z.mp4")
    assert [(drive.id, drive.split) for drive in drives] == [
        ("v_x.mp4", "val"),
        ("v_y.mkv", "train"),
    ]
    assert len(read("net.json", withheld, split="validation")) == 1
    assert "left out 2 tasks" in caplog.text
    assert "left out 1 testing video" in caplog.text


def test_label_studio_counts_frames_at_its_own_rate(read, caplog):
    marked = annotation((97, 168))
    boxed = {"result": [*marked["result"], {"value": {"framesCount": 288, "duration": 12}}]}
    for tasks, fps in (([task(marked)], 24), ([task(marked, fps=24)], 30), ([task(boxed)], None)):
        assert incidents(read("studio.json", tasks, options={"fps": fps})) == {"a.mp4": FIGHT}
    assert not caplog.text
    read("studio.json", [task(annotation((41, 70)))])
    assert "default is 24" in caplog.text


def test_a_cvat_track_pauses_while_outside_and_may_run_to_the_end(read):
    text = cvat(cvat_task(), track([*range(10, 20), *range(100, 120)], [20]))
    assert read("cvat.xml", text)[0].spans_of("fight") == [(1, 2), (10, 12)]


def test_a_cvat_project_numbers_frames_on_from_task_to_task(read):
    part = {"start_frame": 20, "stop_frame": 95, "size": 16, "frame_filter": "step=5"}
    tasks = [
        cvat_task("a.mp4", id=1, subset="Test", **part),
        cvat_task("b.mp4", id=2, subset="Test"),
        cvat_task("c.mp4", id=3, subset="Train"),
    ]
    tracks = track(range(40, 70, 5)), track([140], [170], 2), track([40], [70], 3)
    text = cvat(f"<project><tasks>{''.join(tasks)}</tasks></project>", *tracks)
    drives = read("cvat.xml", text, "a.mp4", "b.mp4", "c.mp4")
    assert incidents(drives) == {"a.mp4": FIGHT, "b.mp4": FIGHT, "c.mp4": FIGHT}
    assert [(d.excerpt, d.split) for d in drives] == [
        ((2, 10), "test"),
        (None, "test"),
        (None, "train"),
    ]


def test_ucf_crime_has_two_incidents_or_none(read):
    text = "A_x264.mp4  Arson  10  20  40  70  \nN_x264.mp4  Normal  -1  -1  -1  -1  \n"
    drives = read("lists/test.txt", text, "Videos/Arson/A_x264.mp4", "Videos/Normal/N_x264.mp4")
    assert [drive.spans_of("fight") for drive in drives] == [[(1, 2), (4, 7)], []]


def test_drive_and_act_is_found_in_its_own_folders(read):
    rows = ["3,vp3/run1.ids_1,1,0,10,fight,0", "3,vp3/run1.ids_1,2,10,20,fight,0"]
    name = "activities_3s/mirror/midlevel.chunks_90.split_0.val.csv"
    (drive,) = read(name, DRIVE_AND_ACT + "\n".join(rows), "mirror/vp3/run1.ids_1.mp4")
    assert (drive.spans_of("fight"), drive.split) == ([(0, 1), (1, 2)], "val")
    assert (drive.group, drive.grouped) == ("participant 3", True)


def test_one_video_is_picked_wherever_it_is_and_an_export_needs_none(read, tmp_path, blank):
    tasks = [task(annotation((1, 9)), video="x.mp4"), task(annotation((41, 70)), video="v.mp4")]
    assert [d.spans_of("fight") for d in read("studio.json", tasks, video=blank)] == [[(4, 7)]]
    assert incidents(read_export(tmp_path / "studio.json", {"fps": 10}))["v.mp4"] == FIGHT
    with pytest.raises(InputError, match="--fps"):
        read_export(tmp_path / "studio.json")


def test_missing_videos_are_refused_or_named(read):
    text, missing = "path,start,end\na.mp4,4,7\ngone.mp4,,", []
    with pytest.raises(InputError, match="--skip-missing"):
        read("list.csv", text)
    drives = read("list.csv", text, options={"skip_missing": True}, on_missing=missing.extend)
    assert (len(drives), missing) == (1, ["gone.mp4"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("l.csv", "path,start,end,label\na.mp4,4,7,brawl", "no incident with .* 'fight'"),
        ("l.csv", "path,start,end,label\na.mp4,1,2,fight\na.mp4,4,7,figth", "meant to be 'fight'"),
        ("l.csv", "path,start,end,label\na.mp4,1,2,fight\na.mp4,4,7,", "line 3: the label is"),
        ("l.csv", "path,start,end,kind\na.mp4,1,2,calm\na.mp4,4,7,fight", "'kind' seems to say"),
        ("l.csv", "path,start,end\na.mp4,7,4", "ends before it starts"),
        ("l.csv", "path,start,end\na.mp4,,4", "the start is empty"),
        ("l.csv", "path,start,end\na.mp4,40,70", "past the end"),
        ("l.csv", "path,start,end,split\na.mp4,1,2,test\na.mp4,4,7,train", "test and train"),
        ("l.txt", "a.mp4 Arson 1 9 -1 -1\na.mp4 Arson 40 70", "line 2: give a video"),
        ("l.txt", "a.mp4 Arson 40 -1 -1 -1", "ends before"),
        ("l.json", '{"database": {"a": ', "isn't valid JSON"),
        ("l.json", activitynet(a=("val", [4])), "video a: .*segment"),
        ("l.json", [task({"result": [{"value": {"choices": ["fight"]}}]})], "no spans of time"),
        (
            "l.json",
            [task(annotation(), video=f"s3://b/{car}/a.mp4") for car in "xy"],
            "would both be",
        ),
        ("l.xml", "<annotations><image/></annotations>", "CVAT for video"),
        ("l.xml", "<annotations><track>", "isn't valid XML"),
        ("l.xml", "<!DOCTYPE a><annotations/>", "DOCTYPE"),
    ],
)
def test_what_could_be_misread_is_refused(read, name, content, words):
    with pytest.raises(InputError, match=words):
        read(name, content)


def test_two_files_of_one_name_are_not_guessed_between(read):
    with pytest.raises(InputError, match=r"may be .*x/a.mp4, .*y/a.mp4"):
        read("studio.json", [task(annotation())], "x/a.mp4", "y/a.mp4")
