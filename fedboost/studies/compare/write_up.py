"""A comparison in words, in a table and in figures."""

import pandas as pd
from rich.filesize import decimal

from fedboost.base.config import Experiment
from fedboost.runs.report.console import Table
from fedboost.runs.report.decision import LEVEL
from fedboost.runs.report.layout import Section
from fedboost.runs.report.numbers import counted, mean_and_deviation, number
from fedboost.runs.report.plots import Curve, Lines
from fedboost.runs.report.sections import settings_section
from fedboost.server.experiment import as_toml
from fedboost.studies.compare import contenders as names
from fedboost.studies.compare.contenders import Comparison
from fedboost.studies.output import write_study

RESULTS = "comparison.csv"
CURVES = "curves.csv"
LOSSES = {"test_loss": "test loss", "worst_domain_loss": "worst domain's test loss"}
_DRAWN = {
    "test_loss": (
        names.JOINT,
        names.JOINT_PERSONAL,
        names.MEAN,
        names.PERSONAL,
        names.ADAPTIVE,
        names.PAPER,
        names.AVERAGING,
        names.BAGGING,
        names.CYCLIC,
    ),
    "worst_domain_loss": (
        names.JOINT,
        names.WORST,
        names.WORST_ADAPTIVE,
        names.MEAN,
        names.FAIR_AVERAGING,
    ),
}
_METHOD = (
    "Every method has the same test rows, and every mixture of sites' models the same pool. The "
    "joint models come from a run of their own. Bytes are both ways: the rounds, and for a "
    "mixture the set-up. Handing out the finished model is counted for none.",
    "Settings are chosen on the first seed's training rows. FedAvg and QFedAvg also stop at their "
    "best round on those rows, and are given features scaled on all rows at no cost. "
    "FedXgbBagging and FedXgbCyclic take their settings and their number of rounds from a "
    "held-out third of the training rows, and then train on all.",
)


def write_comparison(comparison: Comparison, experiment: Experiment) -> None:
    """Write the comparison's tables, page and figures into the experiment's `out`."""
    results = comparison.results
    chosen = results[results["setting"] != ""].drop_duplicates(["method", "setting"])
    choices = Table(
        ("method", "setting"), chosen[["method", "setting"]].values.tolist(), prose=True
    )
    settings = {
        key: value
        for key, value in as_toml(experiment).items()
        if key not in ("strategy", "method")
    }
    sections = [
        Section("Verdict", verdict(comparison)),
        Section("Results", tables=[table(comparison)]),
        Section("Loss against bytes", ["A band is the range over seeds."], figures(comparison)),
        Section("How it was measured", _METHOD, tables=[choices]),
        settings_section(settings),
    ]
    heading = "FedBoost and its alternatives", f"Over {counted(results['seed'].nunique(), 'seed')}."
    write_study(experiment.out, {RESULTS: results, CURVES: comparison.marks}, heading, sections)


def verdict(comparison: Comparison) -> list[str]:
    """Say which rivals beat the product's methods, and which take fewer bytes."""
    results = comparison.results
    kinds = dict(zip(results["method"], results["kind"], strict=True))
    federated = [name for name, kind in kinds.items() if kind == names.FEDERATED]
    central = [name for name, kind in kinds.items() if kind == names.CENTRAL]
    # The joint models speak for the product wherever they took part.
    shared = names.JOINT if names.JOINT in kinds else names.MEAN
    own = names.JOINT_PERSONAL if names.JOINT_PERSONAL in kinds else names.PERSONAL
    sent = results.groupby("method")["bytes"].mean()
    cheaper = [
        f"{name} ({decimal(round(sent[name]))})" for name in federated if sent[name] < sent[shared]
    ]
    return [
        *(
            _challenge(results, "test_loss", name, federated, "baseline")
            for name in dict.fromkeys((shared, own, names.MEAN, names.PERSONAL))
        ),
        _challenge(results, "worst_domain_loss", names.WORST, federated, "baseline"),
        _challenge(results, "test_loss", shared, central, "method that needs all rows"),
        f"{shared} takes {decimal(round(sent[shared]))}. These take less: {'; '.join(cheaper)}.",
        *(f"Left out: {name}, since {reason}." for name, reason in comparison.left_out.items()),
        *comparison.notes,
    ]


def table(comparison: Comparison) -> Table:
    rows = []
    for name, runs in comparison.results.groupby("method", sort=False):
        row = [str(name), *(mean_and_deviation(runs[key]) for key in LOSSES)]
        if runs["kind"].iloc[0] == names.CENTRAL:
            rows.append([f"{name} *", *row[1:], "", ""])
        else:
            rows.append(
                [*row, f"{runs['rounds'].mean():,.0f}", decimal(round(runs["bytes"].mean()))]
            )
    caption = f"Means, ± the standard deviation over seeds. * {names.CENTRAL.capitalize()}."
    return Table(("method", "test loss", "worst domain", "rounds", "bytes"), rows, caption)


def figures(comparison: Comparison) -> list[Lines]:
    """Return a plot of each loss against bytes."""
    marks = comparison.marks[comparison.marks["bytes"].fillna(0) > 0]
    plots = []
    for key, label in LOSSES.items():
        means = comparison.results.groupby("method")[key].mean()
        curves = []
        for name in _DRAWN[key]:
            runs = [run for _, run in marks[marks["method"] == name].groupby("seed")]
            if runs:
                curves.append(Curve.over(name, runs, "bytes", key, "rounds"))
        pooled = names.LIGHTGBM if names.LIGHTGBM in means else names.POOLED
        flat = (names.UNIFORM, names.ALONE, pooled)
        levels = {name: float(means[name]) for name in flat if name in means}
        ends = [*levels.values(), *(curve.y[-1] for curve in curves)]
        plots.append(
            Lines(
                f"{key.replace('_', '-')}-against-bytes",
                f"{label.capitalize()} against bytes",
                "bytes both ways, set-up included",
                label,
                curves,
                levels,
                x_scale="bytes",
                top=max(ends) + 0.4 * (max(ends) - min(ends)),
            )
        )
    return plots


def _challenge(results: pd.DataFrame, key: str, ours: str, rivals: list[str], noun: str) -> str:
    """Name each rival whose mean loss is lower, and say in how many seeds it was."""
    losses = results.pivot(index="seed", columns="method", values=key)
    means = losses.mean()
    ranked = sorted(rivals, key=lambda name: means[name])
    winners = [
        f"{name} ({number(means[name])}, in {(losses[name] < losses[ours]).sum()} of "
        f"{counted(len(losses), 'seed')})"
        for name in ranked
        if means[name] < means[ours] - LEVEL * abs(means[ours])
    ]
    start = f"{ours}: {LOSSES[key]} {number(means[ours])}."
    if winners:
        return f"{start} Beaten by a {noun}: {'; '.join(winners)}."
    nearest = f"{ranked[0]} ({number(means[ranked[0]])})"
    return f"{start} No {noun} is lower by {LEVEL:.1%}; the best is {nearest}."
