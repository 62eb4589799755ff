import pytest

from hetsim.core.errors import InputError
from hetsim.report.tune import tuning_table
from hetsim.report.whatif import whatif_tables
from hetsim.studies.tune import tune
from hetsim.studies.whatif.study import whatif
from tests.trace_samples import loop, system


def test_tune_ranks_the_rewrites_of_a_trace(tmp_path):
    tuning = tune(loop().write(tmp_path), recorded_on=system())
    assert tuning.best.mode == "streams"
    assert [c.seconds for c in tuning.changes] == pytest.approx([0.0704, 0.0504, 0.0321], rel=0.015)
    assert "--chunks" not in tuning_table(tuning).below[0]
    assert (
        tune(tmp_path / "trace.json", recorded_on=system(), arch="integrated").best.mode
        == "zero-copy"
    )


def test_whatif_sweeps_a_trace_as_recorded_and_rewritten(tmp_path):
    vary = {"link.bandwidth": "10,20GB/s"}
    study = whatif(
        loop().write(tmp_path), recorded_on=system(), mode=["recorded", "copy"], vary=vary
    )
    assert study.seconds[0].ravel() == pytest.approx([0.0704, 0.0704, 0.0504, 0.0404], rel=0.03)
    assert whatif_tables(study)


def test_whatif_does_not_vary_a_gpu_that_nobody_knows(tmp_path):
    with pytest.raises(InputError, match="--recorded-on"):
        whatif(loop(1).write(tmp_path), vary={"gpu.clock": "1x,2x"})
