"""Checks what the README's first command left behind on Rusticl. Takes the validation record."""

import sys

import hetsim

system = hetsim.load_system("local")
assert system.arch == "integrated", f"the system is {system.arch}"
assert system.gpu and "rusticl" in system.machine, f"Rusticl is not in {system.machine}"
assert system.gpu.zero_copy, "zero-copy was not found"
assert system.cpu, "there is no CPU device beside the GPU"
assert not any("failed" in note for note in system.notes), system.notes

scored = {score["group"] for score in hetsim.validate(record=sys.argv[1]).to_dict()["scores"]}
missing = {"copy", "streams", "zero-copy", "co-run"} - scored
assert not missing, f"validate scored {sorted(scored)}, but not {sorted(missing)}"
