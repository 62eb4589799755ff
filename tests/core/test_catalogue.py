"""Every shipped system loads, makes physical sense and predicts."""

import runpy
from pathlib import Path

import pytest

import hetsim
from hetsim.core.system import parameters
from hetsim.core.system.files import load_system, shipped_folder, write_system

NAMES = sorted(file.stem for file in shipped_folder().glob("*.toml"))
UNMEASURED = [name for name in NAMES if not load_system(shipped_folder() / f"{name}.toml").machine]


def test_the_catalogue_is_listed_without_its_parts():
    assert set(NAMES) <= set(hetsim.systems())
    assert len(UNMEASURED) >= 16
    assert "pcie3" not in hetsim.systems()


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_system_predicts(name):
    (result,) = hetsim.predict(system=name, mode="copy").results
    assert 0 < result.low < result.seconds < result.high


@pytest.mark.parametrize("name", UNMEASURED)
def test_an_unmeasured_figure_says_so_and_has_a_spread(name):
    system = load_system(name)
    for key, origin in system.origins.items():
        assert origin.source != "measured", key
        if parameters.get(system, key) and parameters.kinds()[key].slower and "clock" not in key:
            assert origin.spread >= (0.08 if origin.source == "assumed" else 0.03), key


@pytest.mark.parametrize("name", UNMEASURED)
def test_an_unmeasured_system_is_whole_and_plausible(name):
    system = load_system(name)
    gpu, cpu = system.gpu, system.cpu
    assert system.description and system.price.date and system.price.host
    assert gpu.power.idle < gpu.power.busy and cpu.power.idle < cpu.power.busy
    assert 8 <= gpu.fp32 / gpu.units / gpu.clock <= 512
    assert gpu.bandwidth == system.memory_of("gpu")[1].bandwidth < gpu.cache.bandwidth
    assert cpu.bandwidth <= system.memory_of("cpu")[1].bandwidth
    if system.link:
        assert system.link.power
        assert system.link.mapped.bandwidth.h2d < system.link.bandwidth.h2d < gpu.bandwidth
    else:
        assert gpu.capacity < system.memory.capacity


def test_an_integrated_gpu_may_use_only_its_share_of_the_memory():
    def modes(**options):  # the pipeline's two arrays take 128 MiB in all
        answer = hetsim.predict(system="m1-pro", params={"n": 2**24}, **options)
        return {result.mode for result in answer.results}, answer.skipped

    assert {"copy", "zero-copy", "cpu"} <= modes(set={"gpu.capacity": "128 MiB"})[0]
    usable, skipped = modes(set={"gpu.capacity": "100 MiB"})
    assert "cpu" in usable and not {"copy", "zero-copy"} & usable
    assert "may use 100 MiB" in skipped["zero-copy"]
    assert "zero-copy" not in modes(set={"memory.capacity": "150 MiB"})[0]
    assert "copy" in modes(arch="discrete")[0]
    with pytest.raises(hetsim.InputError, match="only a GPU that shares"):
        hetsim.predict(system="v100", set={"gpu.capacity": "1 GiB"})


def test_the_typical_costs_are_those_of_the_shipped_h100():
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "parts.py"))
    stale = [f.name for f, text in script["texts"]().items() if f.read_text("utf-8") != text]
    assert not stale, "run python benchmarks/parts.py"
    h100, typical = load_system("h100").gpu, load_system("gh200").gpu
    assert (typical.enqueue, typical.overhead) == (h100.enqueue, h100.overhead)


def test_a_saved_system_needs_no_part(tmp_path):
    write_system(tmp_path / "saved.toml", system := load_system("rtx4090"))
    assert "extends" not in (tmp_path / "saved.toml").read_text("utf-8")
    saved = load_system(tmp_path / "saved.toml")
    assert parameters.numeric_values(saved) == pytest.approx(
        parameters.numeric_values(system), rel=1e-3
    )
