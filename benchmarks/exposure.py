"""What exact sums show of a table: python -m benchmarks.exposure DATA_FOLDER [--table NAME]

It follows an honest secure run, and looks only at the totals that the server gets.

A value is rare if fewer than five patients have it in its column. It is read exactly if the survey
counts a range that has room for no other value at the column's precision.

A known row shows if its part of some sum is that whole sum. Test rows took no part, so the share of
them that seem to show is the rate of false alarms.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.joint import TABLES, settings_of
from benchmarks.speed.measure import print_header, print_row
from fedboost.base import codec
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import Batch, conform
from fedboost.models.joint import Fitting, Participant, spans
from fedboost.models.joint.limits import FEWEST_ROWS
from fedboost.models.joint.questions import MARK, Question
from fedboost.models.joint_pool import folded
from fedboost.server.experiment import resolve
from fedboost.sims.simulation import run_experiment, simulated_clients
from fedboost.studies.output import quiet_log

SETTLED = 15  # rounds of trees, before which rows with the same label still have the same part


def transcript(settings, seed):
    """Each question with its total, and the training and test rows, to mark the guesses with."""
    seen, update = [], Fitting.update

    def watched(fitting, total):
        seen.append((fitting.question(), total))
        update(fitting, total)

    with tempfile.TemporaryDirectory() as out, patch.object(Fitting, "update", watched):
        chosen = {"joint": True, "secure": True, "seed": seed, "out": out}
        experiment = resolve(None, settings | chosen)
        with quiet_log():
            schema = run_experiment(experiment).ensemble.schema
    clients = simulated_clients(experiment)[0].clients.values()
    features = schema.across_sites().features
    sides = (
        Batch.joined([conform(side(client), schema) for client in clients])
        for side in (ClientRows.training, ClientRows.test)
    )
    return seen, *(folded(batch, features, seed) for batch in sides)


def counted_ranges(seen):
    """The column and the two ends of each range in which the server saw some rows."""
    for question, total in seen:
        if (asked := codec.from_bytes(Question, question, MARK).survey) is None:
            return
        if not len(asked.pieces):  # a pass for a numeric target alone
            continue
        counts = np.split(total[asked.totals :], np.cumsum(asked.pieces)[:-1])
        whole, bits = asked.spans, asked.spans.bits - asked.halvings
        for at, pieces in enumerate(counts):
            filled = np.flatnonzero(pieces).astype(np.uint64)
            own = np.full(len(filled), at)
            found = spans.Spans(whole.column[own], whole.low[own] + (filled << bits[at]), bits[own])
            yield from zip(found.column, *spans.bounds(found), strict=True)


def rare_values(seen, rows):
    """How many there are, and how many of them can be read exactly."""
    ranges, rare, read = list(counted_ranges(seen)), 0, 0
    for column in np.flatnonzero(~rows.categorical):
        cells = rows.X[:, column]
        values, holders = np.unique(cells[np.isfinite(cells)], return_counts=True)
        steps = next(10**n for n in range(9) if np.allclose(values, values.round(n)))
        ends = np.array([(low, high) for each, low, high in ranges if each == column])
        firsts, lasts = np.ceil(ends[:, 0] * steps - 1e-9), np.floor(ends[:, 1] * steps + 1e-9)
        few = np.rint(values[holders < FEWEST_ROWS] * steps)
        rare, read = rare + len(few), read + np.isin(few, firsts[firsts == lasts]).sum()
    return rare, read


def share_that_shows(seen, rows):
    of_models = [each for each in seen if not codec.from_bytes(Question, each[0], MARK).survey]
    shown = 0
    for at in range(len(rows.y)):
        one = slice(at, at + 1)
        alone = Participant(replace(rows, X=rows.X[one], y=rows.y[one], folds=rows.folds[one]))
        for number, (question, total) in enumerate(of_models):
            part = alone.answer(question)
            if number >= SETTLED and ((part == total) & (part != 0)).any():
                shown += 1
                break
    return shown / len(rows.y)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="see docs/reference/measurements.md")
    parser.add_argument("--table", choices=TABLES, default="hospitals")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print_header("seed", "rare values", "read exactly", "training rows that show", "test rows")
    for seed in range(arguments.seeds):
        seen, training, test = transcript(settings_of(arguments.table, arguments.data), seed)
        rare, read = rare_values(seen, training)
        shares = (f"{share_that_shows(seen, rows):.1%}" for rows in (training, test))
        print_row(seed, rare, f"{read} ({read / rare:.1%})", *shares)


if __name__ == "__main__":
    main()
