import pytest

from cabinbench.core.errors import EngineError
from cabinbench.core.model.probes import make_probes
from cabinbench.runtime.agreement import check_briefly, record_expectation
from tests.support import SHAPE, FunctionEngine


def redness(clip):
    return clip[..., 0].mean() / 20


def test_six_probes_pass_the_right_engine_and_stop_another():
    probes, right = make_probes(SHAPE), FunctionEngine(redness)
    expectation = record_expectation(FunctionEngine(redness), probes, "fp32")
    check_briefly(right, probes, expectation, against="the bundle")
    assert len(right.seen) == 2 * 6
    swapped = FunctionEngine(lambda clip: redness(clip[..., ::-1]))
    with pytest.raises(EngineError, match="logits differ"):
        check_briefly(swapped, probes, expectation, against="the bundle")
