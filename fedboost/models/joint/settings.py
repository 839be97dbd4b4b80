"""The one rule that sizes the trees, from the numbers of rows and columns, and from the family."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedboost.models.joint.bins import Bins
from fedboost.models.joint.growth import Pace
from fedboost.models.joint.layout import MOST_VIEWED, Layout
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.target import Target

WIDTH = 8
LEAST_CODES = 32
LEAST_VIEWED = 4  # a tree can combine only the columns that it sees


def layout_for(target: Target, bins: Bins) -> Layout:
    """Choose the trees' shape. More rows bear deeper trees and finer views."""
    tuning = target.family.tuning
    depth = np.clip(round(np.log2(target.rows * np.sqrt(target.outputs) / 80)), 2, tuning.deepest)
    viewed = int(np.clip(round(0.7 * len(bins)), LEAST_VIEWED, MOST_VIEWED))
    viewed = min(viewed, max(len(bins), 1))
    codes = max(LEAST_CODES, round(viewed * np.clip(np.sqrt(target.rows) / 8, 3, tuning.finest)))
    enough = max(3, (np.sort(bins.filled)[-viewed:] + 1).sum())
    return Layout(int(depth), WIDTH, viewed, int(min(codes, enough)), target.outputs)


def pace_for(target: Target) -> Pace:
    """Return the family's settings for growing trees, as a fit stores them."""
    tuning = target.family.tuning
    return Pace(
        rate=float(tuning.rate),
        ridge=float(tuning.ridge),
        least=float(tuning.least),
        unevenness=float(tuning.unevenness),
        negligible=float(tuning.negligible),
    )


def smaller_layouts(layout: Layout) -> Iterator[Layout]:
    """Yield this layout, and then ones that sample less and less."""
    while True:
        yield layout
        if layout.codes > max(LEAST_CODES, 12 * layout.width):
            codes = layout.codes * 3 // 4
            layout = replace(layout, codes=codes, viewed=min(layout.viewed, codes // 6))
        elif layout.width > 2:
            layout = replace(layout, width=layout.width - 1)
        elif layout.depth > 2:
            layout = replace(layout, depth=layout.depth - 1)
        else:
            return


def message_bytes(layout: Layout) -> int:
    """Return the most that the trees add to a reply, or to a question."""
    return max(8 * layout.reply_length(FOLDS * layout.slots), layout.news.itemsize)
