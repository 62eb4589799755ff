"""The manual's links lead somewhere, its examples run, and its reference is the code's."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import hetsim
from hetsim.core.strategy import Strategy
from hetsim.core.workload.files import suite
from hetsim.model.simulator.streams import simulate
from hetsim.strategies.planner import build_plan
from tests import reference
from tests.importers.test_clpeak import device
from tests.trace_samples import loop

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = dict(reference.commands())
MEASURING = {"calibrate", "run", "record", "validate", "--measure", "--evaluate", "--verify"}
QUICK_TO_SIMULATE = ("pipeline", "reduction", "spmv", "transpose", "fft", "matmul")
EXTRAS = {"--train": "sklearn"}


def blocks(page, language=r"\w*"):
    text = page.read_text(encoding="utf-8")
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code for kind, code in found if re.fullmatch(language, kind)]


def command_lines(page):
    """Each as words, without its remark or redirection."""
    text = "".join(blocks(page, "|sh|console")).replace("\\\n", "")
    lines = re.findall(r"^(?:\$ )?(hetsim .*)", re.sub(r"(?<=\S)  +[a-z].*| > .*", "", text), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def pages_with(examples):
    return pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The checkout's examples, and stand-ins for the files that a reader would have.

    The suite and the default curves are cut short, to keep these tests quick.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path / "home"))
    few = {name: suite()[name] for name in QUICK_TO_SIMULATE}
    for study in ("bench", "subset"):
        monkeypatch.setattr(f"hetsim.studies.{study}.study.suite", lambda: few)
    monkeypatch.setitem(hetsim.streams.__wrapped__.__kwdefaults__, "intensities", (1.0,))
    for name in ("examples", "calibration"):
        shutil.copytree(ROOT / name, name)
    Path("blur.cl").write_text(blocks(TUTORIAL, "c")[0])
    for name in ("blur.toml", "my.toml", "mine.toml"):
        Path(name).write_text(blocks(TUTORIAL, "toml")[0] + "[sizes.large]\nrows = 8192\n")
    program = loop()
    program.gpu = hetsim.load_system("h100").gpu.name
    program.write(tmp_path)
    Path("clpeak.log").write_text(device())
    clusters = [{"representative": "knn", "weight": 1}]
    Path("subset.json").write_text(json.dumps({"format": 1, "clusters": clusters}))
    rows = [f"w{i},{i % 5 + 1},{i * i % 11 + 1},{i + 1}" for i in range(20)]
    Path("mine.csv").write_text("\n".join(["workload,size,cpu,gpu", *rows]))
    Path("metrics.csv").write_text("\n".join(["workload,ipc,stall_sync,sm_efficiency", *rows]))
    for name, own in (("profiles", rows), ("rodinia", rows[:9]), ("parboil", rows[9:])):
        Path(name).mkdir()
        Path(name, f"{name}.csv").write_text(
            "\n".join(
                ["name,ipc,stall_other,sm_efficiency,stall_sync", *(f"{r},{r[-1]}" for r in own)]
            )
        )


@pages_with(bool)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


def test_the_reference_is_the_codes():
    for page, text in reference.pages():
        assert page.read_text(encoding="utf-8") == text, "run: python tests/reference.py"


@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run(page, folder):
    system, plan = hetsim.load_system(), build_plan(hetsim.load_workload("knn"), Strategy("copy"))
    assumed = {"system": system, "plan": plan, "timeline": simulate(plan, system)}
    for code in blocks(page, "python"):
        exec(code, {"hetsim": hetsim, "Path": Path, **assumed})


@pages_with(lambda page: page != TUTORIAL and command_lines(page))
def test_commands_run_or_if_they_measure_are_spelt_right(page, folder, cli):
    unmade = set()
    for words in command_lines(page):
        name = max((name for name in COMMANDS if " ".join(words).startswith(name)), key=len)
        COMMANDS[name].make_context(name, words[len(name.split()) :])
        if unmade.intersection(words) or (MEASURING.intersection(words) and "--from" not in words):
            unmade.update(words[words.index("-o") + 1 :][:1] if "-o" in words else ())
            continue
        for word in EXTRAS.keys() & words:
            pytest.importorskip(EXTRAS[word])
        status, out, err = cli(*words[1:])
        assert (status, bool(out)) == (0, True), (words, err)


def test_the_tutorial_runs(cli, real_machine, folder):
    for words in command_lines(TUTORIAL):
        status, out, err = cli(*words[1:])
        assert (status, out.startswith("System: ")) == (0, True), (words, err)
        assert ("profiled" in out) or "local" not in words
