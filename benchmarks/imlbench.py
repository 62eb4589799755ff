"""`bench` on an APU and a card of 2014, beside the figures of the iMLBench paper.

python benchmarks/imlbench.py
"""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, geometric_mean

import hetsim
from hetsim.studies.bench.results import BenchScore, StrategyResult, SystemScores

WORKLOADS = ("regression", "kmeans", "knn", "backprop", "conv2d", "conv3d", "winograd", "mlp")
APU, CARD = "a10-7850k", "gtx980"
CHIP_DOLLARS = 173
"""The A10-7850K alone, at launch."""


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(
        "\n".join("| " + " | ".join(row) + " |" for row in [columns, ["---"] * len(columns), *rows])
    )
    print()


def row(what: str, paper: str, ratios: Sequence[float]) -> list[str]:
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return [what, paper, f"{geometric_mean(ratios):.2f}×", f"{fmean(ratios):.2f}×", spread]


def gains(scores: SystemScores, role: str, over: str = "copy") -> list[float]:
    return [score.ways[over].seconds / score.ways[role].seconds for score in scores.scores]


def headline(apu: SystemScores, card: SystemScores) -> None:
    def against(
        role: str, cost: Callable[[StrategyResult], float | None], factor: float = 1
    ) -> list[float]:
        """The card's cost in this role, divided by the APU's cost in its fastest mode."""
        pairs = [(cost(card[w].ways[role]), cost(apu[w].ways["fastest"])) for w in WORKLOADS]
        return [factor * on_card / on_apu for on_card, on_apu in pairs if on_card and on_apu]

    price = hetsim.load_system(CARD).price
    assert price and price.gpu and apu.dollars and card.dollars
    whole, chips = card.dollars / apu.dollars, price.gpu / CHIP_DOLLARS
    seconds, joules = (lambda result: result.seconds), (lambda result: result.joules)
    rows = [
        row("Zero-copy over the copy", "4.65×", gains(apu, "zero_copy")),
        row("Co-run over the copy", "1.78×", gains(apu, "co_run")),
        row("Co-run with zero-copy, over zero-copy", "", gains(apu, "both", "zero_copy")),
        row("Both over the copy", "7.1×", gains(apu, "both")),
        row("Speed over the card's plain copy", "", against("pageable", seconds)),
        row("Per dollar of chip or card; plain copy", "6.50×", against("pageable", seconds, chips)),
        row("Per dollar of computer; card at its best", "", against("fastest", seconds, whole)),
        row("Energy efficiency; plain copy", "4.06×", against("pageable", joules)),
        row("Energy efficiency; card at its best", "", against("fastest", joules)),
    ]
    table(["On the APU", "Paper", "Geometric mean", "Arithmetic mean", "By workload"], rows)


def details(apu: BenchScore, card: BenchScore) -> list[str]:
    best, figures = apu.ways["fastest"], apu.figures
    return [
        f"`{apu.workload}`",
        f"{figures.transfer_share:.0%}",
        *(f"{g:.2f}×" for g in (figures.zero_copy_gain, figures.co_run_gain, figures.both_gain)),
        *(
            f"{1e3 * result.seconds:.1f} ({1e3 * result.low:.1f} to {1e3 * result.high:.0f})"
            for result in (best, card.ways["pageable"], card.ways["fastest"])
        ),
    ]


def main() -> None:
    apu, card = hetsim.bench(*WORKLOADS, system=[APU, CARD]).systems
    headline(apu, card)
    columns = ["Workload", "Copying", "Zero-copy", "Co-run", "Both", "APU's best, ms"]
    columns += ["Card's plain copy, ms", "Card's best, ms"]
    table(columns, [details(apu[name], card[name]) for name in WORKLOADS])


if __name__ == "__main__":
    main()
