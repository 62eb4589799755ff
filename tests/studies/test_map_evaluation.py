"""Scoring ways of choosing a device: on tables, on records, and on real runs."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

from hetsim import InputError
from hetsim.core.files import read_record
from hetsim.core.profile import Profile, Solo, fingerprint
from hetsim.core.progress import silent
from hetsim.core.strategy import Strategy
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.analysis import Analysis
from hetsim.kernel_costs.stored_profiles import store_profile
from hetsim.measure.harness import Harness
from hetsim.prediction.predictor import WorkloadPredictor
from hetsim.studies.map import evaluate, scoring
from hetsim.studies.map.cases import Candidate, select_cases
from hetsim.studies.map.columns import feature_row
from hetsim.studies.map.train import train_map
from hetsim.studies.validate import recording
from hetsim.studies.validate.record import Record

pytest.importorskip("sklearn", reason="needs the 'learn' extra")

AIWC = Path(__file__).parents[3] / "shared" / "data" / "opendwarfs-aiwc"
ROWS = [(w, n, 3 * n, 100) for w in "abcd" for n in (2, 5, 11, 200, 400, 900)]
LOGISTIC = "logistic regression, all features"


@pytest.fixture(autouse=True)
def quick_classifier(monkeypatch):
    monkeypatch.setattr(scoring, "CLASSIFIERS", ("logistic regression",))


def table(tmp_path, header, rows, name="t.csv"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (tmp_path / name).write_text("\n".join(lines) + "\n")
    return tmp_path / name


def test_the_threshold_is_the_best_of_all_cuts():
    rng = np.random.default_rng(0)
    for _ in range(50):
        sizes, labels = rng.integers(0, 8, 20).astype(float), rng.random(20) < 0.5
        cuts = [((sizes >= cut) == labels).sum() for cut in range(9)]
        best = max(*cuts, 20 - min(cuts))
        assert (scoring.best_threshold(sizes, labels) == labels).sum() == best


def test_scores_solved_by_hand():
    times = [(1, 2), (1, 4), (3, 1), (1.5, 1)]
    cases = [scoring.MappingCase("w", "", cpu, gpu, {}) for cpu, gpu in times]
    scored = scoring.compare("", cases, given={}, sizes=(), seed=0, progress=silent)
    gpu = scored["always GPU"]
    assert (scored.gpu_wins, scored.near) == (0.5, 0.5)
    assert (gpu.accuracy, gpu.of_oracle, gpu.worst) == (0.5, (0.5 + 0.25 + 2) / 4, 0.25)
    assert (gpu.low, gpu.high) == pytest.approx((0.182, 0.818), abs=1e-3)


def test_a_label_that_only_follows_the_workload_cannot_be_learnt(tmp_path):
    rows = [(f"w{w}", w, 1 + 2 * (w % 2), 2) for w in range(8) for _ in range(5)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "CLASSIFIERS", ("k-NN",))
        scored = train_map(table(tmp_path, "workload,mark,cpu,gpu", rows))
    assert scored["k-NN, all features"].accuracy == 0


def test_dynamic_features_are_scored_apart_and_weighed(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "CLASSIFIERS", ("random forest",))
    rows = [(w, 7, n, cpu, gpu) for w, n, cpu, gpu in ROWS if w < "c"]
    scored = train_map(table(tmp_path, "workload,static.loops,trips,cpu,gpu", rows))
    assert scored["random forest, static"].accuracy == 0.5
    assert scored["random forest, static and dynamic"].accuracy == 1
    assert scored.importance["trips"] > 0.3 and scored.importance["static.loops"] == pytest.approx(
        0
    )


def test_every_layout_gives_the_same_cases(tmp_path):
    wide = [(w, n, cpu, gpu * 1000, cpu / gpu) for w, n, cpu, gpu in ROWS]
    long = [
        (w, n, device, cores, run, t * factor)
        for w, n, *times in ROWS
        for device, cores, t in zip(("Xeon", "A100"), (8, 108), times, strict=True)
        for run, factor in enumerate((1, 9, 0.5))
    ]
    long = table(tmp_path, "App,n,Device,cores,run,Time (ms)", long, "long.csv")
    apart = table(tmp_path, "app,N", [(w.upper(), f"{n}.0") for w, n, *_ in ROWS], "f.csv")
    for scored in (
        train_map(table(tmp_path, "workload,n,CPU time (ms),gpu (us),speedup", wide)),
        train_map(table(tmp_path, "WORKLOAD,N,CPU_MS,GPU (US),SPEEDUP", wide)),
        train_map(long, cpu="xeon", gpu="a100"),
        train_map(long, cpu="xeon", gpu="a100", features=apart),
    ):
        found = [(*c.features.values(), c.cpu * 1e3, c.gpu * 1e3) for c in scored.cases]
        assert np.allclose(found, [row[1:] for row in ROWS])
        assert scored[LOGISTIC].accuracy == scored[scoring.THRESHOLD].accuracy == 1


def test_rows_without_times_get_a_device(cli, tmp_path):
    rows = [*ROWS, ("=new", 3, "", ""), ("<b>", 700, "", "")]
    given = ["map", "--train", table(tmp_path, "workload,n,cpu,gpu", rows)]
    out = cli(*given, "--json", "--html", tmp_path / "a.html", "--plot", tmp_path / "a.png")[1]
    assert [c["picks"][LOGISTIC] for c in json.loads(out)["unmeasured"]] == ["cpu", "gpu"]
    assert "&lt;b&gt;" in (tmp_path / "a.html").read_text()
    assert "'=new" in cli(*given, "--csv")[1]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("workload,n,host,card", ROWS, "name the column of CPU times with --cpu"),
        ("workload,n,cpu (ms),gpu", ROWS, "in one unit"),
        ("workload,n,cpu,gpu", [*ROWS, ("e", 1, 0, 1)], "line 26: a time must be above zero"),
        ("workload,n,cpu,gpu", ROWS[:6], "two or more workloads"),
        ("workload,n,cpu,gpu", [*ROWS, ("", 1, 1, 1)], "line 26 names no workload"),
        ("thing,n,cpu,gpu", ROWS, "unknown column 'workload'"),
        ("workload,cpu,gpu", [(w, *t) for w, _, *t in ROWS], "0 columns of features"),
        ("app,n,device,time", [("a", 1, "cpu", 1), ("a", 1, "k40", 1)], "--gpu: is needed.*k40"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(tmp_path, header, rows, message):
    with pytest.raises(InputError, match=message):
        train_map(table(tmp_path, header, rows))


@pytest.mark.skipif(not AIWC.is_dir(), reason="needs the OpenDwarfs tables")
def test_the_opendwarfs_tables():
    times, known = AIWC / "kernel_time_by_device.csv", AIWC / "aiwc_features.csv"
    scored = train_map(times, features=known, cpu="i7-6700k", gpu="gtx1080")
    assert (len(scored.cases), scored.workloads) == (104, 11)
    assert not {"median", "min", "count"} & set(scored.cases[0].features)


def test_a_lopsided_pool_is_dealt_to_a_fair_test():
    rng = random.Random(0)
    ratios = [*[20.0] * 400, *[1.5] * 50, *[0.7] * 50, *[0.1] * 15]
    pool = [Candidate(rng.choice("abcd"), None, None, ratio, 0) for ratio in ratios]
    taken = select_cases(pool, 160, 0)
    counts = Counter(case.ratio for case in taken)
    assert len(taken) == 160 and counts[0.7] + counts[0.1] == 64
    assert counts[1.5] + counts[0.7] >= 64
    assert len(select_cases(pool[:9], 160, 0)) == 9


def test_from_source_sees_no_profile(round_system, tmp_path, monkeypatch):
    monkeypatch.setenv("HETSIM_HOME", str(tmp_path))
    system, workload = structs.replace(round_system(), machine="here"), load_workload("stencil")

    def seconds():
        timings = evaluate.from_source(workload, Analysis(workload))
        return WorkloadPredictor(workload, system, timings).seconds(Strategy("cpu"))

    before, solos = seconds(), dict.fromkeys(workload.kernels(), Solo(50.0))
    profile = Profile("stencil", fingerprint(workload), "here", workload.params, {"cpu": solos})
    store_profile(profile, workload, system)
    assert seconds() == before


def test_a_row_counts_repeats_and_transfers():
    workload = load_workload("stencil", {"rows": 512, "cols": 256, "rounds": 3})
    row = feature_row(workload, Strategy("copy", "pageable"), Analysis(workload).features(workload))
    assert (row["static.launches"], row["static.pageable"]) == (6, 1)
    assert (row["static.bytes_moved"], row["static.work_items"]) == (8 * 512 * 256, 6 * 512 * 256)


def test_measure_store_score_and_train(cli, machine, round_system, tmp_path, monkeypatch):
    harness, file = Harness(machine=machine), tmp_path / "record.json.gz"
    monkeypatch.setattr(recording, "calibrated_harness", lambda *_: (harness, round_system()))
    given = ["transpose", "reduction", "--cases", 4, "--rounds", 4, "--seed", 1, "-o", file]
    status, out, err = cli("map", "--evaluate", *given, "--json")
    assert status == 0, err
    live, record = json.loads(out), read_record(file, Record)
    assert [len(case.times) for each in record.instances for case in each.cases] == [4] * 8
    assert [s["method"] for s in live["scores"][:2]] == [evaluate.FROM_SOURCE, evaluate.PROFILED]
    assert any("short of a fair test" in note for note in live["notes"])
    assert json.loads(cli("map", "--from", file, "--json")[1])["scores"] == live["scores"]
    (tmp_path / "cases.csv").write_text(cli("map", "--from", file, "--csv")[1])
    again = train_map(tmp_path / "cases.csv").to_dict()["cases"]
    assert [c["features"] for c in again] == [c["features"] for c in live["cases"]]
