"""All that a site may tell a server of why it gives no answer.

A site sends one of these texts as it stands. What else there is to say stays in its own log, since
an error can quote a cell.
"""

from enum import StrEnum

from fedboost.base.errors import FedBoostError, printable


class Reason(StrEnum):
    """The fixed texts in which a site says why it gives no answer."""

    # What its config does not allow.
    NOT_SECURE = "it answers only in secure runs, unless its node.toml says `secure = false`"
    NO_PEERS = "a secure run needs `peers` in its node.toml"
    READING = (
        "it alone says how its file is read, and the experiment has a key for that which its "
        "node.toml lacks; its log names the key"
    )
    COLUMNS = "its node.toml has no `allow-columns` yet; `fedboost site --check` drafts them"
    TARGET = "`allow-targets` in its node.toml does not name the run's target, or its event"
    TEXT = "`allow-text` in its node.toml does not name the run's text"
    SYMBOLS = "`allow-symbols` in its node.toml does not name the column of the run's symbols"
    DOMAIN = "`allow-domains` in its node.toml does not name the column of the run's domains"
    WEIGHT = "`allow-weights` in its node.toml does not name the run's weights or exposures"
    SPLIT = "`allow-splits` in its node.toml does not name the column that splits off test rows"
    PERSON = "`person` in its node.toml does not name the run's column of persons"
    MODELS = "it lets no model leave, unless its node.toml says `allow-models = true`"
    VALIDATION = (
        "it lets no run leave out groups of sites, unless its node.toml says "
        "`allow-validation = true`"
    )
    STOCK_NODE = (
        "a stock node cannot keep to secure sums; run `fedboost site` there, or write "
        "`secure = false` in its node.toml"
    )
    NOT_A_SITE = "a secure run needs `fedboost site`, which runs no code from the server"
    FOREIGN_APP = "it runs no app but the fedboost that it has installed"

    # What would show too much.
    NOT_A_SUM = "in a secure run it gives only its part of a sum"
    ONLY_MASKED = "it answers this question only in a secure run"
    OWN_MODELS = "its own models and its verdict stay with it"
    SITE_AS_DOMAIN = "it is a domain by itself, so its part of that domain's sums would show"
    RARE_LABELS = (
        "its target has too many labels for its rows, so to list them would show single rows; "
        "give --task regression, or declare the labels in a schema"
    )
    ROSTER = "the run's sites are not those of its peers.toml"
    LEFT_OUT = "the sites that are left out are not one of the groups that its peers fall into"
    OTHER_ROSTER = "the run began with other sites or keys; start a new one"
    SIGNATURE = "a key of the run does not bear the signature of the site in its peers.toml"
    OWN_KEY = "the run has another key for it than the one in its ledger"
    OTHER_RUN = "the plan is another run's"
    CHANGED = "its rows have changed since the run began, or its processor has"

    # Under differential privacy.
    ONLY_EPSILON = "it answers only under epsilon"
    NO_NOISE = "under epsilon it gives no sum without noise"
    SCHEMA = "under epsilon, the run's schema must be the one that its node.toml names"
    PLAN = "the plan does not follow from the schema"
    UNCAPPED = "it protects persons only with `max-epsilon` in its node.toml"
    COLLUDING = "it needs noise enough for more colluding sites; see `colluding` in its node.toml"
    LEDGER_UNIT = "its ledger has spending that protects another unit than its `person` says"
    LEDGER_LOST = "its ledger is missing, so it cannot tell what it has spent; its log says more"
    CAP = "the run would take it past its cap; `fedboost site --check` there shows what is left"
    LITTLE_NOISE = "with so little noise, the run would pass its epsilon"
    NOISE_RANGE = "the noise is outside the range that it can account for"
    POOL = "under epsilon it scores only the models of its `allow-pool`"
    PROGRAM = "it loads a PyTorch module only if its `allow-pool` has that"
    NO_WEIGHTS = "under epsilon each row counts once, so it takes no weights"

    # Faults.
    QUESTION = "it cannot make sense of the question; its own log says why"
    UNREADABLE = "it cannot read its rows; its own log, or `fedboost site --check`, says why"
    PLACEHOLDER = "its target holds a placeholder for a missing value; its own log says which"
    PREDICTOR = "it cannot score a predictor on its rows; its own log says which, and why"
    UNFITTED = "it cannot fit or give this model; its own log says why"
    BUDGET = "its reply does not fit the budget; its own log says what it needs"
    MEMORY = "it ran out of memory"
    DISK = "it cannot use its store or its record; its own log says why"
    FAILED = "it failed, and its own log says why"


class Refusal(FedBoostError):
    """A site's refusal to answer. The server hears the `reason`, and never the `detail`."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return printable(f"{self.reason} ({self.detail})" if self.detail else str(self.reason))
