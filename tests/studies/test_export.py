"""`validate --export`: one file to send to others, with nothing personal in it."""

import gzip
import json
import shutil

import pytest
from msgspec import structs

import hetsim
from hetsim.core.files import read_record, write_record
from hetsim.core.system import Price, parameters
from hetsim.core.system.files import parse_system, shipped_folder, system_text
from hetsim.core.workload.files import suite
from hetsim.studies.validate.record import Record

SECRETS = [
    "carol",
    "lab-17",
    "secret",
    "home",
    "Users",
    "0000:3b:00.0",
    "5f1c2a7e",
    "1324021074352",
    "ZX81Q",
]
DRIVER_SAYS = "GPU-5f1c2a7e-0b1d-4c3e-9f00-123456789abc 0000:3b:00.0 1324021074352 S/N ZX81Q lab-17"


@pytest.fixture
def personal(tmp_path, monkeypatch):
    """A record with personal details in every place that can hold text."""
    monkeypatch.setattr("socket.gethostname", lambda: "lab-17.example.org")
    monkeypatch.setattr("getpass.getuser", lambda: "carol")
    record = read_record(shipped_folder() / "validation" / "h100-suite.json.gz", Record)
    system = parse_system(record.system)
    machine = system.machine.replace(" (132", f" {DRIVER_SAYS} (132")
    texts = {"name": "carol", "description": "secret rig", "gpu.name": "secret", "machine": machine}
    note = structs.replace(system.origins["gpu.fp32"], note="secret tuning")
    system = structs.replace(
        parameters.replaced(system, texts),
        notes=("secret note", "3 probes failed; the samples file says why"),
        price=Price("secret deal", 1000, 2000),
        origins={**system.origins, "gpu.fp32": note},
    )
    built_in = [
        structs.replace(each, profile=structs.replace(each.profile, machine=machine))
        for each in record.instances[:2]
    ]
    folder = shutil.copytree(suite()[built_in[0].workload].parent, tmp_path / "secret")
    own = structs.replace(built_in[0], workload=str(folder / "workload.py"))
    skipped = (
        "cg: this GPU has no fp64",
        "fft in cpu: /home/carol smith/fft.cl does not compile:\nsecret log",
        r"lu: C:\Users\secret\lu.cl does not compile",
        "secret.toml, sort in co-run: 'secret_buffer' is wrong",
    )
    changed = {"system": system_text(system), "instances": (*built_in, own), "skipped": skipped}
    write_record(tmp_path / "record.json.gz", structs.replace(record, **changed))
    return tmp_path / "record.json.gz", own.workload


def test_an_export_has_no_personal_detail(personal, tmp_path):
    file = tmp_path / "out.json.gz"
    done = hetsim.validate(personal[1], record=personal[0], export=file)
    assert "or workloads of your own" in done.notes[0]
    text = gzip.decompress(file.read_bytes()).decode()
    assert [word for word in [*SECRETS, str(tmp_path)] if word in text] == []
    assert "cg: this GPU has no fp64" in text
    assert hetsim.load_system(file).notes == ("3 probes failed; the samples file says why",)
    assert hetsim.load_system(file).gpu.name.startswith("NVIDIA H100 80GB HBM3")


def test_another_machine_reads_an_export_as_a_system_and_as_a_record(
    cli, personal, tmp_path, monkeypatch
):
    file = tmp_path / "out.json.gz"
    status, out, _ = cli("validate", personal[1], "--from", personal[0], "--export", file, "--json")
    assert status == 0
    shutil.rmtree(tmp_path / "secret")
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path / "empty"))
    there = json.loads(cli("validate", "--from", file, "--json")[1])["cases"]
    assert len(there) >= 8
    assert {c["predicted"] for c in there} <= {c["predicted"] for c in json.loads(out)["cases"]}
    assert cli("predict", "--system", file, "--mode", "copy")[0] == 0
    original = parse_system(read_record(personal[0], Record).system)
    assert parameters.numeric_values(hetsim.load_system(file)) == parameters.numeric_values(
        structs.replace(original, price=None)
    )


def test_an_export_that_would_be_empty_is_refused_before_measuring(personal, tmp_path):
    with pytest.raises(hetsim.InputError, match="built-in workloads only"):
        hetsim.validate(personal[1], export=tmp_path / "out.json.gz")


def test_an_export_never_replaces_the_record_that_it_comes_from(personal):
    with pytest.raises(hetsim.InputError, match="is an input"):
        hetsim.validate(personal[1], record=personal[0], export=personal[0])


def test_python_that_only_a_record_names_is_not_run(personal):
    with pytest.raises(hetsim.InputError, match="only if you name it yourself"):
        hetsim.validate(record=personal[0])
