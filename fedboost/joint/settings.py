"""The one rule that sizes the trees, from the numbers of rows, columns and labels."""

from dataclasses import replace

import numpy as np

from fedboost.joint.bins import CELLS, Bins
from fedboost.joint.growth import Pace
from fedboost.joint.layout import Layout
from fedboost.joint.limits import FOLDS, MOST_TREES
from fedboost.joint.losses import Target


PER = 8
DEEP = 80
def layout_for(target: Target, bins: Bins) -> Layout:
    viewed = int(np.clip(round(0.6 * len(bins)), 1, 16))
    each = np.clip(np.sqrt(target.rows) / PER, 3, 14)
    codes = min(max(32, round(viewed * each)), int((np.sort(bins.filled)[-viewed:] + 3).sum()))
    depth = int(np.clip(round(np.log2(target.rows * np.sqrt(target.outputs) / DEEP)), 2, 9))
    return Layout(depth, 8, viewed, max(codes, 3), 1, target.outputs)


def pace_for(target: Target) -> Pace:
    if target.labels:
        return Pace(0.2, 5, 1, MOST_TREES, 10, 0.0005)
    return Pace(0.15, 1, 5, MOST_TREES, 10, 0.0005)


def shrunk(layout: Layout, room: float) -> Layout | None:
    """The layout, sampling less until its replies and news fit `room` bytes. None if none can."""
    while max(8 * layout.reply_length(FOLDS * layout.slots), layout.news.itemsize) > room:
        if layout.codes > 16 * layout.width and layout.codes > 32:
            codes = layout.codes * 3 // 4
            layout = replace(layout, codes=codes, viewed=min(layout.viewed, codes // 8))
        elif layout.width > 2:
            layout = replace(layout, width=layout.width - 1)
        elif layout.depth > 2:
            layout = replace(layout, depth=layout.depth - 1)
        else:
            return None
    return layout
