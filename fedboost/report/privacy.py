"""The privacy statement of a secure run, for a reader who is no cryptographer."""

import math
import textwrap

from fedboost.report.numbers import counted
from fedboost.summary import Privacy, Summary

TITLE = "Privacy statement of a fedboost run"


def headline(privacy: Privacy) -> str:
    start = "Simulated secure run" if privacy.simulated else "Secure run"
    sums = f"sums over all {len(privacy.sites)} sites"
    if privacy.epsilon is None:
        return f"{start}: the server got only {sums}. They are exact, so they can show a rare row."
    unit = "person" if privacy.person else "row"
    return f"{start}: the server got only noisy {sums}, at {_spent(privacy)} for each {unit}."


def statement(summary: Summary) -> dict[str, str]:
    """Its paragraphs, by heading."""
    privacy = summary.privacy
    assert privacy is not None
    found = {"Sites": ", ".join(privacy.sites)}
    found |= _exact(privacy, summary) if privacy.epsilon is None else _noisy(privacy)
    found["What is not protected"] += (
        " The sites' names and addresses, and when each one answers, which hints at how many rows "
        "it has. A site's own model and verdict, which are made from its rows as they are. The "
        "result, from a site that sends false numbers. The protocol has had no outside audit."
    )
    if privacy.simulated:
        found["This was a simulation"] = (
            "The real protocol ran, but one computer held all the rows and keys. This statement "
            "covers the shared model alone. The run folder also holds what no real server would "
            "see: the sites' own models and verdicts, and notes on their files. No cap on ε "
            "outlasts a simulation, so each further run on the same rows reveals more."
        )
    return found


def statement_text(summary: Summary) -> str:
    paragraphs = (f"{head}\n{textwrap.fill(text, 90)}" for head, text in statement(summary).items())
    return "\n\n".join([TITLE, *paragraphs]) + "\n"


def _exact(privacy: Privacy, summary: Summary) -> dict[str, str]:
    undeclared = (
        " With no schema, also the names and kinds of its columns. The server learned which labels "
        "occur, but not where."
    )
    return {
        "Protection": (
            "Secure sums. Each site hid its numbers under random masks, which cancel only in the "
            "total over all sites. No noise was added, so there is no ε and no δ."
        ),
        "Unit": "A site's part of each sum. No row or person has protection of its own.",
        "Who is trusted": (
            "The server, to ask only the questions that fedboost asks; it may read all that it "
            "gets. At least two sites, to keep their keys and their numbers from the server. "
            f"{_KEYS}"
        ),
        "What left each site": (
            f"{_IN_THE_CLEAR}{'' if privacy.declared else undeclared} Under masks: counts of rows, "
            f"{'counts and sums by narrow ranges of each column, ' * bool(summary.joint)}"
            "losses, gradients and test figures. No row, model or error text left."
        ),
        "What is not protected": (
            "The sums, and the model that is made from them. A sum over one row shows that row, "
            "and a sum to which only one site has rows to add is that site's own. A server that "
            "crafts its questions can single out rows."
        ),
    }


def _noisy(privacy: Privacy) -> dict[str, str]:
    unit, uncovered = "One row.", "A person with several rows is protected less than one with one."
    if privacy.person:
        unit = f"One person: all the rows at one site that have the same {privacy.person!r}."
        uncovered = "A person with rows at several sites counts once at each, so is protected less."
    helpers = f"even with the help of {counted(privacy.colluding or 0, 'site')}"
    helpers = helpers if privacy.colluding else "so long as no site helps it"
    return {
        "Protection": (
            "Differential privacy, on top of secure sums. Each site added noise to its numbers and "
            "hid them under masks, so that the server saw only noisy totals over all sites."
        ),
        "Unit": unit,
        "Spent": (
            f"{_spent(privacy)}, on {privacy.sums} sums, the test figures included. Whether or not "
            "any one unit was in the data, nothing that the server saw, the shared model included, "
            f"becomes more than {_up(math.exp(privacy.epsilon or 0))} times as likely, give or "
            "take a chance of δ. Other runs on the same rows add to this; each site's ledger has "
            "its total."
        ),
        "Who is trusted": (
            "The sites, to add their noise and to keep their keys and ledgers. The server is not "
            f"trusted: it may ask what it likes, {helpers}. A site enforces this only if its "
            f"config has max-epsilon, which the server cannot see. {_KEYS}"
        ),
        "What left each site": (
            f"{_IN_THE_CLEAR} With noise and under masks: counts of rows, clipped gradients and "
            "test figures. No row, model or error text left."
        ),
        "What is not protected": (
            "The schema and any given models, which are taken to be public. What holds for many "
            f"people, since that is what a model learns. {uncovered} Whether a site's file can be "
            "read at all."
        ),
    }


_KEYS = "Whoever wrote a site's list of peers, or saw its key, is trusted too."
_IN_THE_CLEAR = (
    "In the clear: its name, its software's versions, a public key, and which models it had been "
    "sent."
)


def _spent(privacy: Privacy) -> str:
    return f"ε = {_up(privacy.epsilon or 0)} and δ = {privacy.delta:g}"


def _up(value: float) -> str:
    """To three digits, and never down."""
    step = 10.0 ** (math.floor(math.log10(value)) - 2) if value else 1
    return f"{math.ceil(value / step) * step:.3g}"
