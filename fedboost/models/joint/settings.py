"""The one rule that sizes the trees, from the numbers of rows, columns and labels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedboost.models.joint.bins import Bins
from fedboost.models.joint.growth import Pace
from fedboost.models.joint.layout import MOST_VIEWED, Layout
from fedboost.models.joint.limits import FOLDS
from fedboost.models.joint.losses import Target

WIDTH = 8
LEAST_CODES = 32
LEAST_VIEWED = 4  # a tree can combine only the columns that it sees


def layout_for(target: Target, bins: Bins) -> Layout:
    """More rows bear deeper trees and finer views. Regression gets deeper and coarser ones."""
    deepest, finest = (7, 12) if target.labels else (9, 8)
    depth = np.clip(round(np.log2(target.rows * np.sqrt(target.outputs) / 80)), 2, deepest)
    viewed = int(np.clip(round(0.7 * len(bins)), LEAST_VIEWED, MOST_VIEWED))
    viewed = min(viewed, max(len(bins), 1))
    codes = max(LEAST_CODES, round(viewed * np.clip(np.sqrt(target.rows) / 8, 3, finest)))
    enough = max(3, (np.sort(bins.filled)[-viewed:] + 1).sum())
    return Layout(int(depth), WIDTH, viewed, int(min(codes, enough)), target.outputs)


def pace_for(target: Target) -> Pace:
    if target.outputs > 1:
        return Pace(rate=0.2, ridge=3.0, least=0.5, unevenness=0.0, negligible=2e-4)
    if target.labels:
        return Pace(rate=0.2, ridge=8.0, least=2.0, unevenness=2.0, negligible=2e-4)
    return Pace(rate=0.15, ridge=1.0, least=5.0, unevenness=0.0, negligible=2e-7)


def smaller_layouts(layout: Layout) -> Iterator[Layout]:
    """This layout, and then ones that sample less and less."""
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
    """The most that the trees add to a reply, or to a question."""
    return max(8 * layout.reply_length(FOLDS * layout.slots), layout.news.itemsize)
