"""The families without a target, whose predictors give the likelihood of what was observed."""

from fedboost.core.families.family import Family
from fedboost.core.families.figures import PERPLEXITY, UNKNOWN_SHARE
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


@register_family
class Text(Family):
    """The next word of a line."""

    task = "text"
    forms = ("text",)
    target_type = "words"
    estimator_type = "language model"
    loss = LOG_LOSS
    figures = PERPLEXITY, UNKNOWN_SHARE
    example = "word"
    precision = "f4"  # since a text has so many scores

    @property
    def title(self) -> str:
        return f"next-word prediction over {self.words:,} words"
