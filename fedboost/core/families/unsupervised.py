"""The families without a target, whose predictors give the likelihood of what was observed."""

import math
from typing import ClassVar

from fedboost.core.families.family import Family
from fedboost.core.families.figures import BITS_PER_BYTE, PERPLEXITY, UNKNOWN_SHARE, Figure
from fedboost.core.families.register import register_family
from fedboost.core.losses import LOG_LOSS


@register_family
class Density(Family):
    """A density over symbols or, if the schema lists none, over a table's features."""

    task = "density"
    forms = "symbols", "unlabelled"
    target_type = "symbols"
    estimator_type = "density"
    loss = LOG_LOSS

    @property
    def title(self) -> str:
        over = f" over {self.symbols:,} symbols" if self.symbols else ""
        return f"density estimation{over}"

    @property
    def in_logarithms(self) -> bool:
        """A density over features is often beyond the range of a float."""
        return not self.symbols

    def public_loss_cap(self) -> float | None:
        return math.log(self.symbols + 1) + 4 if self.symbols else None


@register_family
class Text(Family):
    """The next word of a line, among those of a vocabulary and one unknown word."""

    task = "text"
    forms = ("text",)
    target_type = "words"
    estimator_type = "language model"
    loss = LOG_LOSS
    figures: ClassVar[tuple[Figure, ...]] = PERPLEXITY, UNKNOWN_SHARE
    example = "word"
    precision = "f4"  # since a text has so many scores

    @classmethod
    def variant(cls, labels: int, words: int) -> type[Family]:
        return cls if words else OpenText

    @property
    def title(self) -> str:
        return f"next-word prediction over {self.words:,} words"


class OpenText(Text):
    """The next word as it is written between spaces, with no vocabulary and no unknown word."""

    figures = PERPLEXITY, BITS_PER_BYTE

    @property
    def title(self) -> str:
        return "next-word prediction, of words as they are written"

    @property
    def in_logarithms(self) -> bool:
        """A rare word's probability is beyond the range of a float."""
        return True

    def public_loss_cap(self) -> float | None:
        return 16.0
