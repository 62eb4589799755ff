"""Stopping rules, fits to synthetic samples, and a real calibration where there is a device."""

import random

import pytest
from hetsim.microbench import compute
from msgspec import structs

import hetsim
from hetsim.calibrate import sampling
from hetsim.calibrate.fit.solver import Solver
from hetsim.calibrate.fit.stages import fit
from hetsim.calibrate.samples import Samples
from hetsim.core.errors import DeviceError
from hetsim.core.files import read_record
from hetsim.core.system.files import shipped_folder
from hetsim.core.system.parameters import assign, expand, get, numeric_values
from hetsim.measure.rounds import Rule, repeat_noise, rounds, time_cases, uncertainty


def count_rounds(draw, rule, tick=0.0):
    times, now = {"a": [], "b": []}, [0.0]
    for order in rounds(times, rule, clock=lambda: now[0]):
        now[0] += tick
        for key in order:
            times[key].append(draw())
    return len(times["a"])


def test_rounds_stop_when_steady_or_out_of_time():
    rule, noisy = Rule(least=5, most=50, steady=0.01, seconds=10), random.Random(0).random
    assert count_rounds(lambda: 1.0, rule) == 5
    assert count_rounds(noisy, rule) == 50
    assert count_rounds(noisy, rule, tick=1.0) == 11
    assert count_rounds(noisy, rule, tick=99.0) == 3


def test_a_case_that_fails_drops_out_and_the_others_keep_their_rounds():
    failing, ends = iter([2.0, None]), []
    cases = {"good": lambda: 1.0, "bad": lambda: next(failing)}
    times = time_cases(cases, Rule(4, 4), after_round=lambda: ends.append(None))
    assert (times, len(ends)) == ({"good": [1.0] * 4}, 4)


def test_rounds_are_shuffled():
    orders = list(rounds({key: [1.0] for key in range(6)}, Rule(4, 4)))
    assert len({tuple(order) for order in orders}) > 1
    assert all(sorted(order) == list(range(6)) for order in orders)


def test_the_cases_that_use_the_cpu_come_last_in_a_round():
    orders = list(rounds({key: [1.0] for key in range(8)}, Rule(6, 6), on_cpu={0, 1, 2}))
    assert all(set(order[5:]) == {0, 1, 2} for order in orders)
    assert len({tuple(order[:5]) for order in orders}) > 1


def test_an_outlier_does_not_unsettle_a_median():
    times = [1.0] * 20 + [9.0]
    assert uncertainty(times) == repeat_noise(times) == 0


@pytest.fixture(scope="module")
def shipped():
    """The H100's probes, less the slowest to simulate."""
    samples = read_record(shipped_folder() / "h100.samples.json.gz", Samples)
    kept = [s for s in samples.series if s.recipe.settings.get("chunks", 0) <= 16]
    return structs.replace(samples, series=kept)


@pytest.mark.parametrize(
    "truth",
    [
        {"link.bandwidth.h2d": "12 GB/s", "link.bandwidth.d2h": "13 GB/s", "link.duplex.h2d": "0.6",
         "link.pageable.bandwidth.d2h": "3 GB/s", "link.mapped.bandwidth.h2d": "7 GB/s",
         "gpu.enqueue.copy": "20 us"},
        {"gpu.copies.engines": "1", "gpu.copies.in_issue_order": "true",
         "link.bandwidth.d2h": "5 GB/s", "link.mapped.bandwidth": "45 GB/s"},
    ],
)  # fmt: skip
def test_known_figures_are_recovered_from_synthetic_samples(shipped, truth):
    system = assign(hetsim.load_system("h100"), truth)
    solver, rng = Solver(shipped, system), random.Random(0)
    series = []
    for each in shipped.series:
        [seen] = [s for s in solver.probes(each.recipe.probe) if s.recipe == each.recipe]
        keep = seen.probe.solo and seen.work.mapped == 0
        seconds = seen.seconds if keep else solver.predict(seen)
        series.append(structs.replace(each, times=[seconds * rng.gauss(1, 0.01) for _ in range(9)]))
    found = fit(structs.replace(shipped, series=series), "synthetic")
    for key in (key for given in truth for key in expand(given)):
        assert get(found, key) == pytest.approx(
            get(system, key), rel=0.15 if "enqueue" in key else 0.04
        ), key


def test_a_gpu_with_no_cpu_device_and_no_fp64_still_calibrates(shipped):
    def present(series):
        text = str(series.recipe)
        return not any(word in text for word in ("device=cpu", "fp64", "together", "co_run"))

    series = list(filter(present, shipped.series))
    system = fit(
        structs.replace(shipped, devices={"gpu": shipped.devices["gpu"]}, series=series), "lone"
    )
    assert (system.cpu, system.gpu.fp64) == (None, None)
    assert system.origins["host.memory.bandwidth"].source == "assumed"
    assert set(hetsim.predict(system=system).skipped) == {"co-run", "cpu"}
    with pytest.raises(hetsim.NotApplicableError, match="no fp64"):
        hetsim.predict("cg", system=system, mode="copy")


def test_a_busy_machine_gets_a_note(shipped):
    peaks = [s for s in shipped.series if s.recipe.probe == "compute.peak"]
    jumpy = [structs.replace(s, times=[s.median * f for f in (1, 2, 3)]) for s in peaks]
    quiet, busy = (fit(structs.replace(shipped, series=each), "x") for each in (peaks, jumpy))
    assert not quiet.notes
    assert "was busy" in busy.notes[0]


@pytest.mark.parametrize("name", ["h100", "h200"])
def test_a_shipped_system_is_the_fit_of_its_samples(tmp_path, name):
    done = hetsim.calibrate(
        samples=shipped_folder() / f"{name}.samples.json.gz", output=tmp_path / "again.toml"
    )
    shipped = hetsim.load_system(name)
    rates = {
        key: value
        for key, value in numeric_values(shipped).items()
        if "bandwidth" in key or "fp" in key
    }
    assert {key: get(done.system, key) or rates[key] for key in rates} == pytest.approx(
        rates, rel=0.03
    )


@pytest.fixture
def hurried(monkeypatch, real_machine):
    monkeypatch.setattr(sampling, "QUICK", Rule(3, 3))
    monkeypatch.setattr(sampling, "families", lambda: {"compute": compute})


def test_a_wrong_output_fails_its_probe_and_no_other(hurried, monkeypatch, tmp_path):
    verify = sampling._Prober._verify

    def failing(prober, expectation):
        verify(prober, expectation)
        if expectation.words.__closure__ and "int32" in str(
            [c.cell_contents for c in expectation.words.__closure__]
        ):
            raise DeviceError("its output is wrong")

    monkeypatch.setattr(sampling._Prober, "_verify", failing)
    done = hetsim.calibrate(quick=True, output=tmp_path / "mine.toml")
    lead = done.system.gpu or done.system.cpu
    assert "its output is wrong" in done.problems[0]
    assert lead.int32 is None
    assert lead.fp32 > 1e8


def test_an_interrupt_loses_neither_the_old_system_nor_the_samples(hurried, monkeypatch, tmp_path):
    output = tmp_path / "mine.toml"
    output.write_text(earlier := 'format = 1\nextends = "h100"\n')
    sampling.QUICK, add_sample = Rule(9, 9), sampling._Prober.add_sample

    def interrupt_in_the_fifth_round(prober, series):
        if len(series.times) == 4:
            raise KeyboardInterrupt
        return add_sample(prober, series)

    monkeypatch.setattr(sampling._Prober, "add_sample", interrupt_in_the_fifth_round)
    with pytest.raises(KeyboardInterrupt) as stopped:
        hetsim.calibrate(quick=True, output=output)
    [partial] = tmp_path.glob("*partial*")
    assert output.read_text() == earlier
    assert str(partial) in stopped.value.__notes__[0]
    assert "cut short" in hetsim.calibrate(samples=partial, output=output).system.notes[-1]
