"""A machine that lacks the compiler can still use features that were extracted elsewhere."""

import shutil
from importlib import metadata, util
from pathlib import Path

import hetsim
from hetsim.kernel_costs import stored_features

EXAMPLE = Path(__file__).parents[2] / "examples" / "blur"


def test_features_beside_a_workload_need_no_compiler(tmp_path, monkeypatch):
    workload = shutil.copytree(EXAMPLE, tmp_path / "blur") / "blur.toml"
    hetsim.features(workload, output=workload.with_name("features.json"))
    find_spec, version = util.find_spec, metadata.version
    monkeypatch.setattr(util, "find_spec", lambda name: name != "ziglang" and find_spec(name))
    monkeypatch.setattr(
        metadata, "version", lambda name: version(name.replace("ziglang", "no-zig"))
    )
    monkeypatch.setattr(stored_features, "analyser_key", stored_features.analyser_key.__wrapped__)
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path / "another machine"))
    answer = hetsim.predict(workload, system="h100", mode="copy")
    assert answer.kernel_times == {"gpu": "from source, never timed"}
    assert not (tmp_path / "another machine" / "features").exists()
