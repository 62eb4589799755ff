"""Importing clpeak logs. The small logs here are invented."""

import csv
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hetsim
from hetsim.cli.main import app
from hetsim.core.system.files import parse_system, system_text
from hetsim.importers.clpeak.system import import_clpeak

PUBLIC = Path(__file__).parents[3] / "shared" / "data" / "clpeak"


def device(name="Chip", bandwidth=200, maps=(12, 11.5), copies=(6, 7), launch=5, platform="Maker"):
    return f"""
Platform: {platform}
  Device: {name}
    Compute units   : 10
    Clock frequency : 1500 MHz

    Global memory bandwidth (GBPS)
      float   : {bandwidth / 2}
      float4  : {bandwidth}
      float8  : clEnqueueNDRangeKernel (-54)

    Single-precision compute (GFLOPS)
      float   : 500
      float2  : 2000

    No double precision support! Skipped

    Integer compute (GIOPS)
      int   : 700

    Integer compute Fast 24bit (GIOPS)
      int   : 1900

    Transfer bandwidth (GBPS)
      enqueueWriteBuffer         : {copies[0]}
      enqueueReadBuffer          : {copies[1]}
      enqueueMapBuffer(for read) : {maps[0]}
        memcpy from mapped ptr   : 2
      enqueueUnmap(after write)  : {maps[1]}
        memcpy to mapped ptr     : 9

    Kernel launch latency : {launch} us
"""


@pytest.fixture
def imported(tmp_path):
    def from_text(text, **options):
        (tmp_path / "a.log").write_text(text)
        return import_clpeak(tmp_path / "a.log", **options)

    return from_text


def test_a_card_takes_the_best_width_and_the_link_that_its_maps_crossed(imported):
    system = imported(device())
    gpu = system.gpu
    assert (gpu.fp32, gpu.int32, gpu.fp64, gpu.units) == (2e12, 7e11, None, 10)
    assert gpu.bandwidth == gpu.memory.bandwidth == 200e9
    assert system.link.bandwidth.h2d == system.link.bandwidth.d2h == 12e9
    assert system.link.pageable.bandwidth.d2h == 7e9
    assert (system.host.bandwidth, system.host.mapped_bandwidth) == (9e9, 2e9)
    assert gpu.latency.start == pytest.approx(5e-6)
    assert system.origins["gpu.fp32"].source == "imported"
    assert system.origins["gpu.memory.capacity"].source == "assumed"
    assert system.cpu is None


@pytest.mark.parametrize("free", [9000, "inf", "1.#J"])
def test_free_maps_show_neither_the_architecture_nor_the_link(imported, free):
    log = device(maps=(free, free), copies=(40, 40))
    with pytest.raises(hetsim.InputError, match="say --arch"):
        imported(log)
    card = imported(log, arch="discrete")
    origin = card.origins["link.bandwidth.h2d"]
    assert (origin.source, card.link.bandwidth.h2d < 20e9, origin.spread > 1) == ("assumed", 1, 1)
    assert imported(log, arch="discrete", link="pcie4x8").link.bandwidth.h2d == 12.75e9
    assert imported(log, arch="integrated").gpu.copies.bandwidth == 40e9


def test_a_gpu_and_a_cpu_make_one_chip(imported):
    free = (9000, 9000)
    system = imported(device(maps=free) + device("Some APU with Graphics", 100, free))
    assert system.arch == "integrated"
    assert (system.memory.bandwidth, system.cpu.bandwidth) == (200e9, 100e9)
    assert system.cpu.kernels.efficiency == hetsim.load_system("m1-pro").cpu.kernels.efficiency


def test_repeats_give_their_median_and_different_gpus_a_choice(imported):
    log = device(bandwidth=100) + device(bandwidth=900) + device(bandwidth=110)
    assert imported(log).gpu.bandwidth == 110e9
    log += device("Other", 300)
    with pytest.raises(hetsim.InputError, match="0: Chip; 1: Other"):
        imported(log)
    assert imported(log, device="other").gpu.bandwidth == 300e9
    assert imported(log, device="0").gpu.bandwidth == 110e9


def test_apple_silicon_counts_launch_times_in_ticks(imported):
    apple = imported(device("Apple M2", launch=2.4, platform="Apple"))
    older = imported(device("Iris", launch=2.4, platform="Apple"))
    assert apple.gpu.latency.start == pytest.approx(100e-6)
    assert older.gpu.latency.start == pytest.approx(2.4e-6)


XML_1 = """<clpeak><platform name="P">
<device name="Tesla X" compute_units="20" clock_frequency="900"
clock_frequency_unit="MHz"><global_memory_bandwidth unit="gbps"><float>300</float>
</global_memory_bandwidth><single_precision_compute unit="gflops"><float>4000</float>
</single_precision_compute><kernel_launch_latency unit="us">7</kernel_launch_latency>
</device></platform></clpeak>"""
XML_2 = """<clpeak format_version="2"><run backend="CUDA" platform="CUDA" device="Tesla X">
<prop name="SMs" value="20"/><prop name="VRAM" value="1024 MB"/><category>
<test name="global_memory_bandwidth" unit="gbps"><metric name="float">300</metric></test>
<test name="single_precision_compute" unit="gflops"><metric name="float">4000</metric>
<metric name="float2" status="unsupported"/></test>
<test name="wmma_fp16" unit="tflops"><metric name="wmma_fp16">40</metric></test>
<test name="cublas-fp" unit="tflops"><metric name="fp16">75</metric><metric name="tf32">18</metric>
</test><test name="transfer_bandwidth" unit="gbps"><metric name="h2d_pinned">25</metric>
<metric name="d2h_pinned">26</metric></test></category></run></clpeak>"""


def test_both_xml_formats(imported):
    old, new = imported(XML_1), imported(XML_2)
    for gpu in (old.gpu, new.gpu):
        assert (gpu.units, gpu.fp32, gpu.bandwidth) == (20, 4e12, 300e9)
    assert old.gpu.latency.start == pytest.approx(7e-6)
    assert (new.gpu.fp16, new.gpu.tf32, new.gpu.memory.capacity) == (40e12, 18e12, 2**30)
    assert new.link.bandwidth.h2d == 26e9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no clpeak log"),
        (XML_1[:200], "not valid XML"),
        (device().replace("Global memory", "Other"), "lacks global memory bandwidth"),
        (device().replace("11.5", "11,5"), "has a comma"),
    ],
)
def test_a_bad_log_says_what_is_wrong(imported, text, message):
    with pytest.raises(hetsim.InputError, match=message):
        imported(text)


def test_the_command_writes_a_file_that_predicts_and_keeps_the_log(tmp_path):
    log, file = tmp_path / "a.log", tmp_path / "mine.toml"
    log.write_text(device())
    command = ["systems", "import", str(log), "--set", "gpu.memory.capacity=6GiB", "-o"]
    assert CliRunner().invoke(app, [*command, str(file)]).exit_code == 0
    assert hetsim.load_system(file).gpu.memory.capacity == 6 * 2**30
    assert hetsim.predict(system=file, mode="copy").system == "mine"
    assert "is an input of this command" in str(
        CliRunner().invoke(app, [*command, str(log)]).exception
    )
    assert log.read_text() == device()


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="clpeak's public logs are not here")
def test_every_public_log_imports_and_none_as_the_wrong_kind():
    with (PUBLIC / "INDEX.csv").open() as index:
        gpus = [row for row in csv.DictReader(index) if row["kind"] != "cpu"]
    kinds = {PUBLIC / row["file"]: row["kind"].replace("accelerator", "discrete") for row in gpus}
    for log in PUBLIC.glob("*/*/*"):
        try:
            system = import_clpeak(log)
        except hetsim.InputError as error:
            assert "say --arch" in str(error)
            system = import_clpeak(log, kinds[log])
        assert log.suffix == ".xml" or system.arch == kinds.get(log, "CPU only"), log
        saved = parse_system(system_text(system))
        (result,) = hetsim.predict(system=saved, mode="copy" if saved.gpu else "cpu").results
        assert 0 < result.low < result.seconds < result.high, log


def test_an_intel_gpu_is_counted_in_subslices(imported):
    log = device("Intel(R) UHD Graphics").replace(": 10\n", ": 96\n")
    assert imported(log, arch="integrated").gpu.units == 12
    assert imported(log.replace("Intel(R)", "Other"), arch="integrated").gpu.units == 96
