import datetime
import os
import random
from fractions import Fraction

import numpy as np
import openpyxl
import pytest

from cabinbench import workflows
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.errors import InputError, UnreadableVideoError
from cabinbench.core.tracks import split_track
from tests.support import SHAPE, write_video

LABELS = ("calm", "fight")


@pytest.fixture
def load(tmp_path):
    """a.mkv lasts 6 s: 10 frames in each of the first two, then 5 a second."""
    times = [*range(0, 2000, 100), *range(2000, 6000, 200), 5960]
    write_video(tmp_path / "a.mkv", np.zeros((len(times), 8, 8, 3), np.uint8), times)

    def load(*lines, **options):
        (tmp_path / "clips.csv").write_text("\n".join(lines), encoding="utf-8")
        return load_clip_set(tmp_path / "clips.csv", LABELS, options)

    return load


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        *(
            (header, "1,3")
            for header in (
                *("Start Time,End Time", "startTime,endTime", "STARTTIME,STOPTIME", "in,out"),
                *("start (s),end (s)", "t_start,t_end", "begin,finish", "onset,offset"),
                *("from,to", "Start in seconds,clip_end_sec"),
            )
        ),
        ("start_ms,end [ms]", "1000,3000"),
        ("start (mm:ss),end (h:mm:ss)", "0:01,0:00:03"),
        ("start,duration", "1,2"),
        ("start_ms,duration", "1000,2 s"),
        ("start_ms,duration_s", "1000,2"),
        ("start_ms,end_ms,duration", "1000,3000,2"),
        ("start_frame_idx,end_frame_no", "10,25"),
        ("end,length", "3,2"),
        ("frame_start,frame_end", "10,25"),
        ("start_frame,num_frames", "10,15"),
        ("start,end,start_frame,end_frame,duration", "1,3,10,25,6"),
    ],
)
def test_times_however_their_columns_are_named(load, header, cells):
    (entry,) = load(f"Filename,Class,{header}", f"a.mkv,calm,{cells}")
    assert (entry.id, entry.excerpt) == ("a.mkv@1-3", (1, 3))


def test_columns_that_only_describe_a_clip_change_nothing(load, caplog):
    columns = {"in_vehicle": 1, "weather": "rain", "notes": "from 1:00", "fps": 10, "width": 8}
    columns |= {"duration": 6, "num_frames": 41, "seconds": 6, "frame_rate": 10, "time": "night"}
    columns |= {"timestamp": 1767225600, "date": "03/04/2026", "from": "Lyon", "start_lat": 45.7}
    columns |= {"camera_angle": 30, "driver_age": 41, "video_length_s": 6, "total_frames": 41}
    columns |= {"stop_id": 3, "stop_number": 3, "in_count": 1, "out_count": 3, "file_duration": 6}
    columns |= {"age": "18-25", "recorded": "14:05:09", "month": "2026-03", "clip_range": "near2"}
    columns |= {"scores": '"[0.1, 0.9]"', "shape": '"[640, 480]"', "framerate": 10, "weekend": 1}
    columns |= {"file_start": "2026-03-01 10:00:00", "num_cameras": 2, "passengers": 2}
    plain = load("path,label", "a.mkv,calm")
    for name, value in columns.items():
        assert load(f"path,label,{name}", f"a.mkv,calm,{value}") == plain, name
    for name in ("duration", "num_frames"):
        (entry,) = load(f"path,label,start,{name}", f"a.mkv,calm,2,{columns[name]}")
        assert entry.excerpt == (2, None)
    assert not caplog.text


@pytest.mark.parametrize(
    ("header", "cells", "words"),
    [
        ("fight_start,fight_end", "1,3", "'fight_start' looks like a time.*rename it to 'start'"),
        ("t1,t2", "1,3", "'t1' looks like a time"),
        ("timestamp", "0:03", "'timestamp' looks like a time"),
        ("frames", "10-25", "'frames' looks like a time"),
        ("start,fight_duration", "1,2", "'fight_duration' looks like a time"),
        ("begin,onset", "1,2", "mean the same"),
        ("start,Start", "1,2", "stands twice"),
        ("start_time", "2026-03-01 10:00:00", "first frame, not by the clock"),
        ("start,end", "0.0000115741,0.0000347222", "counted in days"),
        ("start_frame", "1.5", "whole number"),
        ("start_ms,duration", "0,2000", "under 'duration'.*or in the unit of 'start_ms'"),
        ("start_frame,length", "0,8", "under 'length'.*or in the unit of 'start_frame'"),
        ("start,end_ms", "5,2000", "under 'start'.*or in the unit of 'end_ms'"),
        ("t-init,t-end", "1,3", "'t-init' looks like a time"),
        ("start,file_end", "1,3", "'file_end' looks like a time"),
        ("start,endidx", "1,3", "'endidx' looks like a time"),
        ("times", "0-2", "'times' looks like a time"),
        ("teil", '"[0.5, 2]"', "'teil' looks like a time"),
        ("inicio,fim", "0:00:01,0:00:03", "'inicio' looks like a time"),
        *(
            (header, "1,3", f"'{header.split(',')[0]}' looks like a time")
            for header in (
                *("start_idx,end_idx", "first_index,last_index", "start_pts,end_pts", "st,et"),
                *("start_in_file,end_in_file", "clipstart,clipend", "starttimesec,endtimesec"),
                *("tmin,tmax", "stime,etime", "sframe,eframe", "start1,end1", "frame1,frame2"),
            )
        ),
    ],
)
def test_a_time_that_is_not_understood_stops_the_list(load, header, cells, words):
    with pytest.raises(InputError, match=words):
        load(f"path,label,{header}", f"a.mkv,calm,{cells}")


def test_a_column_that_may_be_a_source_or_a_time_is_named(load, caplog):
    (entry,) = load("path,label,site,exposure_time", "a.mkv,calm,Lyon,0.01")
    assert (entry.grouped, entry.excerpt) == (False, None)
    assert "'site' isn't used to group" in caplog.text
    assert "'exposure_time' looks like a time" in caplog.text


def test_frame_numbers_in_videos_that_are_untimed_short_or_broken(load, tmp_path):
    from PIL import Image

    (tmp_path / "frames").mkdir()
    for number in range(8):
        Image.new("RGB", (8, 8)).save(tmp_path / f"frames/{number}.png")
    (tmp_path / "broken.mp4").write_text("no video")
    header = "path,label,start_frame,end_frame"
    with pytest.raises(InputError, match="--fps"):
        load(header, "frames,calm,2,6")
    assert load(header, "frames,calm,2,6", fps=4)[0].excerpt == (Fraction(1, 2), Fraction(3, 2))
    for entry in load(header, "broken.mp4,calm,2,6", "a.mkv,calm,2,100"):
        with pytest.raises(UnreadableVideoError):
            entry.read(SHAPE)


def test_a_clip_that_kinetics_cut_is_not_cut_again(load, tmp_path):
    (tmp_path / "x_000417_000427.mp4").touch()
    (entry,) = load(
        "path,label,youtube_id,time_start,time_end", "x_000417_000427.mp4,calm,x,417,427"
    )
    assert (entry.excerpt, entry.group) == (None, "x")


@pytest.fixture
def groups(load, tmp_path):
    def groups(header, *rows):
        for number in range(len(rows)):
            (tmp_path / f"{number}.mp4").touch()
        entries = load(f"path,label,{header}", *(f"{n}.mp4,calm,{r}" for n, r in enumerate(rows)))
        return [entry.group if entry.grouped else None for entry in entries]

    return groups


@pytest.mark.parametrize(
    "name",
    [
        *("group", "Camera", "vehicle_id", "tripId", "Driver Name", "source_video", "SESSIONID"),
        *("dashcam", "cameras", "cameraserial", "cabin_camera", "License Plate", "channel"),
    ],
)
def test_the_group_comes_from_the_columns_that_people_use(groups, name):
    assert groups(name, "car-1", "car-2", "Car-1", "", "n/a") == [
        "car-1",
        "car-2",
        "car-1",
        None,
        None,
    ]


@pytest.mark.parametrize("name", ["file_id", "video_id", "source", "Recording Name"])
def test_a_column_that_only_numbers_the_files_names_no_source(groups, load, name):
    assert groups(name, "0", "1", "2") == [None] * 3
    assert groups(f"{name},plate", "0,x", "1,x", "2,") == ["x", "x", None]
    excerpts = load(f"path,label,start,{name}", "a.mkv,calm,1,7", "a.mkv,calm,2,7")
    assert [(entry.group, entry.grouped) for entry in excerpts] == [("a.mkv", False)] * 2


@pytest.mark.parametrize("name", ["group", "camera_id", "vehicle", "drive", "person"])
def test_each_clip_may_have_a_camera_of_its_own(groups, name):
    assert groups(name, "0", "1", "2") == ["0", "1", "2"]


@pytest.mark.parametrize("name", ["site", "bodycam", "vehicle_reg", "imei"])
def test_an_unused_column_that_may_join_sources_leaves_them_unknown(groups, caplog, name):
    assert groups(f"drive,{name}", "a,x", "b,x") == [None, None]
    assert f"'{name}' isn't used to group" in caplog.text
    assert groups(f"drive,{name}", "a,x", "b,y") == ["a", "b"]
    assert groups(f"group,{name}", "a,x", "b,x") == ["a", "b"]


def test_group_wins_over_other_columns(groups):
    assert groups("camera,group", "x,a", "x,b", "x,") == ["a", "b", None]


def test_clips_are_joined_exactly_when_a_chain_of_shared_sources_links_them(groups):
    rng = random.Random(0)
    for _ in range(20):
        rows = np.array([[rng.randrange(20), rng.randrange(20)] for _ in range(15)])
        shares = (rows[:, None] == rows[None]).any(axis=2)
        found = np.array(groups("camera,driver", *(f"{a},{b}" for a, b in rows)))
        assert np.array_equal(found[:, None] == found, np.linalg.matrix_power(shares, 15))


def test_a_track_is_part_of_a_clips_id_but_not_of_its_source(load, tmp_path):
    entries = load("path,label,start", "a.mkv#0,calm,", "a.mkv,calm,", "a.mkv,calm,2", track=1)
    assert [entry.id for entry in entries] == ["a.mkv#0", "a.mkv#1", "a.mkv#1@2-"]
    assert [split_track(entry.file) for entry in entries] == [
        (tmp_path / "a.mkv", n) for n in (0, 1, 1)
    ]
    assert {entry.group for entry in entries} == {"a.mkv"}
    assert load("a.mkv#1 calm")[0].id == "a.mkv#1"
    with pytest.raises(InputError, match="listed twice"):
        load("path,label", "a.mkv#1,calm", "a.mkv,fight", track=1)


def test_names_are_safe_text_and_still_open(tmp_path):
    (tmp_path / "calm").mkdir()
    for name in (b"\x1b[2J.mp4", b"\xb4\xf2.mp4", b"\xb4\xf3.mp4"):
        (tmp_path / "calm" / os.fsdecode(name)).write_bytes(name)
    entries = load_clip_set(tmp_path, LABELS)
    expected = [r"calm/\x1b[2J.mp4", r"calm/\xb4\xf2.mp4", r"calm/\xb4\xf3.mp4"]
    assert [{e.id, e.path, e.group} for e in entries] == [{name} for name in expected]
    assert entries[1].file.read_bytes() == b"\xb4\xf2.mp4"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_gets_a_line_on_how_to_save_it(tmp_path, encoding):
    name = "é" if encoding == "cp1252" else "e"
    (tmp_path / "clips.csv").write_text(f"path,label\n{name}.mp4,calm\n", encoding=encoding)
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_clip_set(tmp_path / "clips.csv", LABELS)


def test_a_spreadsheet_with_a_title_time_cells_and_merged_cells(load, tmp_path):
    book, file = openpyxl.Workbook(), tmp_path / "clips.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("June")
    for row in (
        ["Our clips"],
        [],
        ["Path", "Label", "Start", "End", "Car"],
        ["a.mkv", "calm", datetime.time(0, 0, 1, 500_000), datetime.timedelta(seconds=3), 7],
        ["a.mkv", "fight", 3, 4.5],
    ):
        sheet.append(row)
    sheet.merge_cells("E4:E5")
    book.save(file)
    found = [(entry.id, entry.label, entry.group) for entry in load_clip_set(file, LABELS)]
    assert found == [("a.mkv@1.5-3", 0, "7"), ("a.mkv@3-4.5", 1, "7")]

    def refused(words):
        book.save(file)
        with pytest.raises(InputError, match=words):
            load_clip_set(file, LABELS)

    sheet["D5"] = "#N/A"
    refused("row 5: the time '#N/A'")
    sheet["D4"] = sheet["D5"] = "=C5+1"
    refused("'End' is empty in every row; if it holds formulas")
    book.copy_worksheet(sheet)
    refused("each of the sheets June, June Copy")
    file.write_text("path,label")
    with pytest.raises(InputError, match="isn't a readable"):
        load_clip_set(file, LABELS)


@pytest.mark.parametrize(
    ("header", "cells", "words"),
    [
        ("start_ms,duration", "50000,4000", "in the unit of 'start_ms'"),
        ("start_idx,end_idx", "50,54", "'start_idx' looks like a time"),
        ("start,file_end", "40,54", "'file_end' looks like a time"),
        ("start,fin", "0:00:40,0:00:54", "'fin' looks like a time"),
    ],
)
def test_a_list_of_events_is_read_by_the_same_rules(tmp_path, header, cells, words):
    (tmp_path / "events.csv").write_text(f"{header}\n{cells}\n")
    (tmp_path / "alarms.csv").write_text("time,alarm\n1,0\n2,1\n3,0\n")
    with pytest.raises(InputError, match=words):
        workflows.score(tmp_path / "alarms.csv", tmp_path / "events.csv")
