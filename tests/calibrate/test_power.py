"""Meters, windows and the power fit, on fake counters and a fake clock."""

import sys
from types import SimpleNamespace

import pytest
from msgspec import structs

from hetsim.calibrate.fit.power import fit_power
from hetsim.calibrate.hand_added import with_hand_added
from hetsim.calibrate.power import EnergyMeter, duration, power_probes, sample_power
from hetsim.calibrate.probe import MIB, ProbeContext, build, families
from hetsim.core.errors import DeviceError, InputError
from hetsim.core.system import Power, parameters
from hetsim.core.system.files import load_system, read_system, write_system
from hetsim.measure import meters
from hetsim.measure.meters import Meter, nvml_meter, rapl_meter
from hetsim.model.energy import energy
from hetsim.model.simulator.streams import simulate
from hetsim.opencl.discovery import Device


class Card:
    """A clock, and a counter that steps every 100 ms, `lag` steps late, and is slow to read."""

    def __init__(self, idle=100.0, lag=0):
        self.now, self.idle, self.lag, self.work = 10.0371, idle, lag, []

    def sleep(self, seconds):
        self.now += seconds

    def run(self, seconds, watts, restoring=0.0):
        self.work.append((self.now + restoring, seconds, watts - self.idle))
        self.now += restoring + seconds
        return seconds

    def read(self):
        self.now += 0.002
        upto = (self.now // 0.1 - self.lag) * 0.1
        return self.idle * upto + sum(w * min(s, max(0, upto - t)) for t, s, w in self.work)

    def gauge(self, limit=None, device="gpu"):
        return EnergyMeter({device: Meter(self.read, limit)}, lambda: self.now, self.sleep)


def unpowered(name="h100"):
    system = load_system(name)
    bare = parameters.replaced(
        system, dict.fromkeys(["gpu.power", "cpu.power", "link.power", "price"])
    )
    kept = parameters.numeric_values(bare)
    return structs.replace(bare, origins={k: o for k, o in system.origins.items() if k in kept})


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize(("seconds", "restoring"), [(0.003, 0), (0.003, 0.009), (2.37, 0)])
def test_a_window_gives_the_joules_of_the_run_alone(seconds, restoring, lag):
    card = Card(lag=lag)
    gauge = card.gauge()
    card.run(1.0, 700)
    rest = gauge.rest()
    card.run(0.3, 700)
    window = gauge.window(lambda: card.run(seconds, 400, restoring))
    assert rest.watts("gpu") == pytest.approx(100, rel=0.005)
    assert window.joules_a_run(rest)["gpu"] == pytest.approx(400 * seconds, rel=0.01)


def test_a_counter_that_stands_still_is_an_error_and_not_zero_joules():
    with pytest.raises(DeviceError, match="does not move"):
        Card(idle=0.0).gauge().rest()


@pytest.fixture(scope="module")
def recipes():
    facts = {"memory": 65536 * MIB, "largest_allocation": 4096 * MIB}
    devices = {
        "gpu": Device(name="g", kind="gpu", units=132, **facts),
        "cpu": Device(name="c", kind="cpu", units=16, **facts),
    }
    system = unpowered()
    bench = ProbeContext(
        devices, False, True, lambda made: simulate(build(made).plan, system).seconds
    )
    return [made for family in families().values() for made in family.recipes(bench)]


def test_known_power_is_recovered_within_the_time_allowed(recipes):
    truth = Power(100, 425, awake=115, stalled=150, compute=380, memory=470, limit=2000)
    real, card = parameters.replaced(unpowered(), {"gpu.power": truth, "link.power": 12.0}), Card()

    def runner(made):
        plan = build(made).plan
        timeline = simulate(plan, real)
        watts = energy(plan, timeline, real).card / timeline.seconds
        return lambda: card.run(timeline.seconds, watts)

    chosen, started = list(power_probes(recipes, ["gpu"])), card.now
    samples = sample_power(card.gauge(2000), [(made, runner(made)) for made in chosen])
    assert card.now - started == pytest.approx(duration(9), abs=0.3)
    assert duration(len(list(power_probes(recipes, ["gpu", "cpu"])))) < 15
    fitted = fit_power(unpowered(), samples)
    assert structs.astuple(fitted.gpu.power) == pytest.approx(structs.astuple(truth), rel=0.02)
    assert fitted.link.power == pytest.approx(12, abs=1)
    assert fitted.origins["link.power"].source == "measured"
    assert fitted.cpu.power is None


def test_a_cpu_gets_an_idle_and_a_busy_draw(recipes):
    card = Card(idle=20.0)
    runs = [(made, lambda: card.run(0.01, 90)) for made in power_probes(recipes, ["cpu"])]
    power = fit_power(unpowered(), sample_power(card.gauge(device="cpu"), runs)).cpu.power
    assert (power.idle, power.busy) == pytest.approx((20, 90), rel=0.01)


def test_without_a_meter_power_stays_absent():
    assert fit_power(unpowered(), None) == unpowered()


def fake_nvml(monkeypatch, buses, counting=True):
    """Cards on these buses, each of which has counted as many joules as its bus number."""

    def millijoules(bus):
        if not counting:
            raise KeyError("Not Supported")
        return 1000 * bus

    nvml = SimpleNamespace(
        NVMLError=KeyError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: len(buses),
        nvmlDeviceGetHandleByIndex=buses.__getitem__,
        nvmlDeviceGetPciInfo=lambda bus: SimpleNamespace(domain=0, bus=bus, device=0),
        nvmlDeviceGetTotalEnergyConsumption=millijoules,
        nvmlDeviceGetEnforcedPowerLimit=lambda bus: 700_000,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    return nvml


def test_the_fake_has_only_names_that_the_real_library_has(monkeypatch):
    real = pytest.importorskip("pynvml")
    assert vars(fake_nvml(monkeypatch, [])).keys() <= vars(real).keys()


def test_of_two_cards_the_one_at_the_address_is_read(monkeypatch):
    fake_nvml(monkeypatch, [4, 9])
    meter = nvml_meter((0, 9, 0))
    assert (meter.read(), meter.limit) == (9, 700)
    with pytest.raises(DeviceError, match="none of NVML's 2 cards"):
        nvml_meter(None)


def test_an_only_card_needs_no_address_but_needs_a_counter(monkeypatch):
    fake_nvml(monkeypatch, [4])
    assert nvml_meter(None).read() == 4
    fake_nvml(monkeypatch, [4], counting=False)
    with pytest.raises(DeviceError, match="Not Supported"):
        nvml_meter(None)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(DeviceError, match="'energy' extra"):
        nvml_meter(None)


def test_another_makers_gpu_is_never_given_an_nvidia_cards_meter(monkeypatch, machine):
    if "nvidia" in machine["gpu"].device.platform.lower():
        pytest.skip("this machine's GPU is NVIDIA's")
    fake_nvml(monkeypatch, [4])
    assert "NVIDIA" in meters.open_meters(machine)[1]["gpu"]
    assert meters.nvidia_address(machine["gpu"]) is None


def test_rapl_adds_the_packages_alone_and_survives_a_wrap(tmp_path):
    def count(zone, microjoules):
        (tmp_path / f"intel-rapl:{zone}" / "energy_uj").write_text(f"{microjoules}\n")

    with pytest.raises(DeviceError, match="no RAPL"):
        rapl_meter(tmp_path)
    for zone, name in {"0": "package-0", "1": "package-1", "0:0": "core", "2": "psys"}.items():
        folder = tmp_path / f"intel-rapl:{zone}"
        folder.mkdir()
        (folder / "name").write_text(name)
        (folder / "max_energy_range_uj").write_text("10000000")
        count(zone, 8_000_000)
    meter = rapl_meter(tmp_path)
    for zone, microjoules in {"0": 9_000_000, "1": 1_000_000, "0:0": 0, "2": 0}.items():
        count(zone, microjoules)
    assert meter.read() == 1 + 3


BY_HAND = {
    "cpu.power.idle": "10 W assumed",
    "cpu.power.busy": "50 W datasheet (TDP)",
    "gpu.power.idle": "70 W",
    "gpu.power.busy": "700 W",
    "price.date": "2026-06",
    "price.gpu": "30000 USD ±30%",
    "price.host": "2000 USD",
}


def test_a_new_fit_keeps_what_was_added_by_hand_but_not_over_a_measurement(tmp_path):
    write_system(file := tmp_path / "mine.toml", parameters.assign(unpowered(), BY_HAND))
    old, fresh = read_system(file), parameters.replaced(unpowered(), {"gpu.power": Power(1, 2)})
    kept = with_hand_added(fresh, file)
    assert (kept.price, kept.cpu.power, kept.gpu.power) == (old.price, old.cpu.power, Power(1, 2))
    assert all(kept.origins[key] == old.origins[key] for key in ("cpu.power.busy", "price.gpu"))


def test_another_card_does_not_inherit_the_old_ones_figures(tmp_path):
    write_system(file := tmp_path / "mine.toml", parameters.assign(unpowered(), BY_HAND))
    kept = with_hand_added(parameters.replaced(unpowered(), {"gpu.name": "new"}), file)
    assert (kept.gpu.power, kept.price.gpu, kept.price.host) == (None, None, 2000)
    assert with_hand_added(unpowered(), tmp_path / "none.toml") == unpowered()


@pytest.mark.parametrize("busy", [{}, {"gpu.power.busy": "2x"}])
def test_half_a_power_is_refused(busy):
    with pytest.raises(InputError, match="both its idle and busy"):
        parameters.assign(unpowered(), {"gpu.power.idle": "50 W", **busy})


def test_setting_the_busy_draw_scales_the_detailed_ones():
    system = parameters.replaced(
        unpowered(), {"gpu.power": Power(50, 300, compute=200, memory=400)}
    )
    changed = parameters.assign(system, {"gpu.power.busy": "150 W"})
    assert changed.gpu.power == Power(50, 150, compute=100, memory=200)
    doubled = parameters.assign(system, {"gpu.power": "2x"})
    assert doubled.gpu.power == Power(100, 600, compute=400, memory=800)
