"""Where to run a workload, on a system whose crossover can be solved by hand."""

import json

import pytest
from msgspec import structs

from hetsim import Buffer, InputError, Kernel, Workload
from hetsim.report.map import placement_lines
from hetsim.studies.map.study import map as place

PLAIN = {"gpu_mode": "copy", "split": False}


def scaling(cpu="1 ms", gpu="0.1 ms"):
    """8 MB cross the round system's link in 0.8 ms."""
    step = Kernel(
        kernel="scale",
        args=["x", "y", "n"],
        global_size=["n"],
        local_size=[256],
        flops="n",
        time={"cpu": cpu, "gpu": gpu},
    )
    buffers = {"x": Buffer("float32", ["n"], "in"), "y": Buffer("float32", ["n"], "out")}
    return Workload(name="scale", params={"n": 10**6}, divide="n", buffers=buffers, steps=[step])


@pytest.mark.parametrize(
    ("cpu", "choice", "margin", "close"),
    [("0.3 ms", "cpu", 3, False), ("9 ms", "gpu", 10, False), ("0.92 ms", "gpu", 1.022, True)],
)
def test_transfers_count_and_a_tie_is_not_called(round_system, cpu, choice, margin, close):
    found = place(scaling(cpu), system=round_system(), **PLAIN)
    assert (found.choice, found.verdict.close) == (choice, close)
    assert found.verdict.margin == pytest.approx(margin, rel=0.01)
    assert "800 us of its 900 us moving the data" in found.reason
    assert ("too close to call" in next(placement_lines(found))) == close


def test_the_crossover_is_where_the_launch_has_paid_for_itself(round_system):
    """0.9 ns an element after 1 ms on the GPU, against 2.9 ns on the CPU."""
    system = round_system({"gpu.overhead.launch": "1 ms"})
    found = place(scaling("2.9 ms"), system=system, **PLAIN)
    crossover, full = found.flips
    assert (bool(crossover.forced), "it needs" in full.forced) == (False, True)
    assert (crossover.below, crossover.above, found.vary) == ("cpu", "gpu", "n")
    assert crossover.at == pytest.approx(500_000, rel=0.025)
    assert crossover.clear_below < crossover.at < crossover.clear_above
    for factor, choice in ((0.95, "cpu"), (1.0, "gpu")):
        params = {"n": round(factor * crossover.at)}
        assert place(scaling("2.9 ms"), system=system, params=params, **PLAIN).choice == choice


def test_reused_strategies_give_way_to_a_search_where_they_do_not_fit(round_system, monkeypatch):
    system = round_system({"gpu.memory.capacity": "100 MB"})
    searched = place(scaling("9 ms"), system=system, split=False)
    monkeypatch.setattr("hetsim.studies.map.crossover.COSTLY_SEARCH", 0)
    reused = place(scaling("9 ms"), system=system, split=False)
    assert reused.curve[-1].size > 10**8
    assert [each.choice for each in reused.curve] == [each.choice for each in searched.curve]
    assert reused.curve[-1].choice == "gpu"


def test_equal_devices_split_evenly_and_a_slow_one_is_left_out(round_system):
    even = place(scaling("0.9 ms"), system=round_system(), gpu_mode="copy")
    assert (even.choice, even.verdict.close, even.alone.close) == ("split", False, True)
    assert even.answer.results[0].strategy.cpu_share == pytest.approx(0.5, abs=0.1)
    assert 1.6 < even.verdict.margin <= 2.01
    assert place(scaling("90 ms"), system=round_system(), gpu_mode="copy").choice == "gpu"


def test_overlap_can_win_what_the_plain_copy_loses(round_system):
    choices = [
        place(scaling("0.7 ms"), system=round_system(), split=False, **given).choice
        for given in ({}, {"gpu_mode": "copy"}, {"host_memory": "pageable"})
    ]
    assert choices == ["gpu", "cpu", "cpu"]


def test_work_that_does_not_fit_goes_to_the_cpu(round_system):
    whole = structs.replace(scaling("9 ms"), divide=None)
    found = place(whole, system=round_system({"gpu.memory.capacity": "4 MB"}), gpu_mode="copy")
    assert (found.choice, found.verdict.rival) == ("cpu", None)
    assert "the GPU cannot run it: it needs" in found.reason
    assert found.flips[-1].at == pytest.approx(500_000, rel=0.025)
    assert "split" in found.answer.skipped


def test_a_rewired_system_also_answers_for_slow_memory(round_system):
    system = round_system({"host.memory.bandwidth": "10 GB/s"})
    found = place(scaling("9 ms", "0.01 ms"), system=system, arch="integrated", split=False)
    assert found.verdict.margin > 10 * found.at_host_bandwidth.margin
    assert place(scaling(), system=system, **PLAIN).at_host_bandwidth is None


def test_a_workload_without_parameters_has_no_crossovers(round_system):
    step = Kernel(kernel="k", args=["x"], global_size=[1024], flops=1e9)
    fixed = Workload(name="fixed", buffers={"x": Buffer("float32", [1024], "inout")}, steps=[step])
    found = place(fixed, system=round_system())
    assert (found.choice, found.flips, found.vary) == ("gpu", [], None)
    assert "no other size" in list(placement_lines(found))[-1]
    with pytest.raises(InputError, match="unknown parameter"):
        place(scaling(), system=round_system(), vary="m")


def test_the_command_in_every_form(cli, tmp_path):
    plot, page, trace = tmp_path / "a.png", tmp_path / "a.html", tmp_path / "a.json"
    given = ["map", "reduction", "--system", "h100"]
    status, out, _ = cli(*given, "--json", "--plot", plot, "--html", page, "--timeline", trace)
    data = json.loads(out)
    assert (status, data["system"], data["vary"]) == (0, "h100", "n")
    assert data["choice"] in ("cpu", "gpu", "split") and data["margin"] >= 1
    assert "Where to run it" in page.read_text() and plot.stat().st_size and trace.stat().st_size
    assert cli(*given, "--csv", "--no-split")[1].count("\n") == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "name one workload"),
        (("fft", "lu"), "name one workload"),
        (("fft", "--seed", 0), "--seed has no meaning with a workload"),
        (("--evaluate", "--param", "n=1"), "--param has no meaning with --evaluate"),
        (("fft", "--train", "t.csv"), "a workload has no meaning with --train"),
        (("--evaluate", "--cases", 0), "cases must be from 1"),
        (("fft", "--gpu-mode", "zero-copy", "--host-memory", "pageable"), "cannot be pageable"),
        (("--from", "missing.json"), "cannot be read"),
    ],
)
def test_bad_input_is_named(cli, arguments, message):
    status, _, err = cli("map", *arguments)
    assert (status, message in err) == (2, True), err
