"""`--html`: one page that needs nothing else, in which users' text stays text."""

import re
from html.parser import HTMLParser

import pytest
from msgspec import structs

import hetsim
from hetsim.report.pages import in_notebook
from hetsim.studies.validate.scoring import ScoredCase, Validation, summary

ODD = "<script>$x^$</script> & <img src=a>"


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.ids, self.text = [], [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        self.ids += [value for name, value in attributes if name == "id"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page(cli, tmp_path):
    def made(*arguments):
        status, _, err = cli(*arguments, "--html", tmp_path / "page.html")
        assert status == 0, err
        text = (tmp_path / "page.html").read_text()
        parsed = Parsed(text)
        assert all(link.startswith(("#", "data:")) for link in parsed.links)
        assert {link[1:] for link in parsed.links if link[0] == "#"} <= set(parsed.ids)
        assert set(re.findall(r"url\(#?(.*?)\)", text)) <= set(parsed.ids)
        assert not {"script", "img", "link"} & set(parsed.tags)
        assert f"hetsim {arguments[0]} " in parsed.text.partition("Made by")[2]
        assert text.index('class="answer"') < text.index("<table") < text.index("<svg")
        return parsed

    return made


def test_a_subset_has_four_charts_and_names_stay_text(page, tmp_path):
    (table := tmp_path / "t.csv").write_text(f"name,<b>,c,d\n{ODD},1,2,7\nb,2,9,7\nc,8,3,7\n")
    parsed = page("subset", table)
    assert parsed.tags.count("svg") == 4
    assert "b" not in parsed.tags
    assert parsed.text.count(ODD) > 2
    assert "constant are left out: d" in parsed.text.partition("Assumptions")[2]


def test_bench_starts_with_each_systems_means(page):
    text = page("bench", "conv2d", "nbody", "--system", "h100", "--system", "m4-max").text
    assert re.search(
        r"m4-max, integrated: [\d.]+ ms in the fastest mode; speed-up over the pinned copy", text
    )


@pytest.mark.parametrize(
    ("arguments", "answer", "charts"),
    [
        (["predict", "conv2d"], "90% interval", 2),
        (["tune", "lu"], "Best for time", 2),
        (["whatif", "lu", "--vary", "gpu.units=1x,2x", "--reach", "1s"], "reaches 1 s", 1),
        (["whatif", "lu", "--gpu", "t4", "--gpu", "v100", "--pareto"], "Pareto front has", 1),
        (["streams", "weighted", "--intensity", "1", "--chunks", "4"], "× predicted", 1),
    ],
)
def test_other_commands_lead_with_their_answer(page, arguments, answer, charts):
    parsed = page(*arguments)
    assert answer in parsed.text.partition("System: ")[0]
    assert parsed.tags.count("svg") == charts


def test_a_validation_leads_with_its_error(round_system):
    timeline = hetsim.predict("lu", system=round_system(), mode="copy").results[0].timeline
    times = {"measured": 0.01, "predicted": 0.011, "low": 0.009, "high": 0.012}
    case = ScoredCase(
        workload="lu", params={}, group="copy", settings="", error=0.1, noise=0.02, **times
    )
    cases = [structs.replace(case, timelines=(timeline, timeline))]
    scores = [summary("all of 1 ms or more", cases)]
    done = Validation(
        system=ODD, seed=1, rounds=7, scores=scores, picked=0, contests=0, notes=[], cases=cases,
        record=None,
    )  # fmt: skip
    parsed = Parsed(in_notebook(done))
    assert "In 1 cases of 1 ms or more, predictions are 10.0% off" in parsed.text
    assert (parsed.tags.count("svg"), parsed.tags.count("script")) == (1, 0)


def test_a_result_shows_itself_in_a_notebook():
    tags = Parsed(hetsim.bench("lu")._repr_html_()).tags
    assert {"table", "svg"} <= set(tags)
    assert "html" not in tags
