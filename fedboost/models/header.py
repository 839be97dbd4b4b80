"""The line of JSON in front of a stored model: its format, its columns and where it came from."""

from pydantic import Field

from fedboost.data.schema import Kind, Label, Record


class Origin(Record):
    """A record of who contributed a predictor, and from which rows."""

    site: str
    recipe: str | None = None  # None: the site already had it
    rows: int = 0  # that it was fitted on
    digest: str = ""  # of all the site's training rows at the time
    cross_fitted: bool = False
    at_home: bool = False  # it is part of the site's own model, and was never in a pool


class JointOrigin(Record):
    """A record of how a joint model was fitted."""

    labels: tuple[Label, ...] = ()
    seed: int  # of its folds
    sites: tuple[str, ...]
    digest: str  # of all the run's training rows; empty if a site had left
    corrects: int | None = None  # the key of the model that it must be added to


class Part(Record):
    """A file of a large model, which is not in its body. Several predictors may share it."""

    name: str
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    size: int = Field(gt=0, lt=2**50)


class Header(Record):
    """All that can be known of a stored model without loading it."""

    format: str  # a name in `formats.FORMATS`
    type: str | None = None  # custom: the registered class. ngram: whether it spells
    library: str | None = None  # skops: the version of scikit-learn that saved it
    features: tuple[tuple[str, Kind], ...] | None = None  # it takes these columns, as numbers
    origin: Origin | None = None
    joint: JointOrigin | None = None
    labels: tuple[Label, ...] = ()  # that it was fitted on, if its own format does not name them
    parts: tuple[Part, ...] = ()  # the backbone's come first
    whole: str | None = None  # the digest that it had before its tensors went into those

    @property
    def backbone(self) -> str:
        """A key by which to sort predictors, so that each backbone is loaded only once."""
        return self.parts[0].sha256 if self.parts else ""

    def fitted_at(self) -> set[str]:
        """Return the sites on whose rows the model is known to have been fitted."""
        sites = set(self.joint.sites) if self.joint else set()
        if self.origin:
            sites.add(self.origin.site)
        return sites

    def to_line(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode() + b"\n"
