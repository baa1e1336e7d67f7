import os

import pytest

from cabinbench.device_profiles.memory import MemoryMeter, MemoryPeak
from tests.stand_ins.children import write_files, write_memory


@pytest.fixture
def meter(board):
    write_memory(board)
    return MemoryMeter(gpu_shares_memory=True)


def test_memory_from_the_drivers_pool_counts_though_none_became_unavailable(meter):
    meter.engine_opened(900)
    assert meter.peak_alone() == MemoryPeak(1100, unseen_megabytes=1000)


def test_another_process_is_not_charged_to_this_one(board, meter):
    meter.engine_opened(300)
    write_memory(board, available=4000)
    assert meter.own_peak() == 500
    assert meter.peak_alone().megabytes == 2200


def test_root_reads_this_processs_rows_of_nvmap(board, meter):
    rows = [
        "CLIENT                        PROCESS      PID        SIZE",
        f"user                          python3 {os.getpid():8}     716800K",
        f"                                     {os.getpid():9}       2048K",
        f"user                          python3 9{os.getpid()}     999999K",
        "total                                             1716799K",
    ]
    write_files(board, {"sys/kernel/debug/nvmap/iovmm/maps": "\n".join(rows)})
    meter.engine_opened(500, 100)
    assert meter.peak_alone() == MemoryPeak(200 + 700 + 100, unseen_megabytes=0)


def test_a_gpu_share_that_nothing_tells_is_no_measurement(meter):
    meter.engine_opened()
    assert meter.own_peak() is meter.peak_alone().megabytes is None


def test_an_engine_on_the_cpu_has_only_its_resident_size(board):
    write_memory(board)
    meter = MemoryMeter(gpu_shares_memory=False)
    meter.engine_opened()
    write_memory(board, resident=250, available=1000)
    assert meter.peak_alone() == MemoryPeak(250)
