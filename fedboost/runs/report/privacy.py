"""The privacy statement of a run or a deployment, for a reader who is no cryptographer."""

import math
import textwrap

from fedboost.runs.report.numbers import counted
from fedboost.runs.summary import Disclosure, Privacy, Summary

TITLE = "Privacy statement of a fedboost run"
Statement = dict[str, str]  # paragraphs, by heading


def headline(privacy: Privacy) -> str:
    """Say in a sentence or two what the server of a secure run got."""
    if privacy.unit:
        return (
            f"Whole clients are hidden in all that this run wrote, at {_spent(privacy)}. "
            "The server saw each reply, and is trusted."
        )
    start = "Simulated secure run" if privacy.simulated else "Secure run"
    sums = f"sums over all {len(privacy.sites)} sites"
    if privacy.validated:
        sums += " or, to validate, over all but a group of them"
    if privacy.epsilon is None:
        return (
            f"{start}: the server got only {sums}, and each site's findings on its columns. The "
            "sums are exact, so they can show single rows."
        )
    unit = "person at a site" if privacy.person else "row"
    return f"{start}: the server got only noisy {sums}, at {_spent(privacy)} for each {unit}."


def statement(summary: Summary) -> Statement:
    """Return a run's statement. It is empty for a plain simulation, from which nothing left."""
    if summary.privacy and summary.hides_clients:
        return hidden_clients_statement(summary.privacy, summary.clients)
    if summary.privacy:
        return secure_statement(summary.privacy, summary.joint is not None)
    return open_statement(summary.disclosure) if summary.disclosure else {}


def as_text(paragraphs: Statement) -> str:
    filled = (f"{head}\n{textwrap.fill(text, 90)}" for head, text in paragraphs.items())
    return "\n\n".join([TITLE, *filled]) + "\n"


def secure_statement(privacy: Privacy, joint: bool) -> Statement:
    """Return the statement of a secure run, with or without differential privacy."""
    found = {"Sites": ", ".join(privacy.sites)}
    found |= _exact(privacy, joint) if privacy.epsilon is None else _noisy(privacy)
    found["What is not protected"] += (
        " The sites' names and addresses. A site's own model and verdict, which stay at the site "
        "and are made from its rows as they are. The result, from a site that sends false numbers. "
        "The protocol has had no outside audit."
    )
    if privacy.simulated:
        found["This was a simulation"] = (
            "The real protocol ran, but one computer held all the rows and keys, and read and "
            "divided the rows in the ordinary way, in which one row can bear on how others are "
            "read. This statement covers the shared model alone. The run folder also holds what no "
            "real server would see: the sites' own models and verdicts, and notes on their files. "
            "No cap on ε outlasts a simulation, so each further run on the same rows reveals more."
        )
    return found


def hidden_clients_statement(privacy: Privacy, clients: int) -> Statement:
    """Return the statement of a run in which a trusted server hides whole clients."""
    found = {
        "Protection": (
            f"Differential privacy, added by the server. For each sum it asks each of the "
            f"{clients:,} clients with a chance of {privacy.rate:.3g}, by a secret draw. It cuts "
            f"each reply to a length of 1, and adds noise of deviation {privacy.noise:.3g} to "
            "their total."
        ),
        "Unit": "One client, with all of its rows, however many they are.",
        "Spent": (
            f"{_spent(privacy)}, on {privacy.sums} sums, any test figures included. Whether any "
            "one client took part with its rows or with none, no result of the run becomes more "
            f"than {_up(math.exp(privacy.epsilon or 0))} times as likely, give or take a chance of "
            "δ. That covers the weights, the saved model and the contents of every file in the "
            "run's folder. Other runs on the same clients add to this, and nothing counts them."
        ),
        "Who is trusted": (
            "The server. It sees each reply, chooses who is asked and adds the noise, so a client "
            "has no protection from it, and cannot check it. This differs from the sites' ε for "
            "rows or persons, where the sites add the noise under masks and the server is not "
            "trusted. Whoever can watch the server's network, log or timing may learn who was "
            f"asked, and the ε above does not hold against them. {_SOFTWARE}"
        ),
        "What leaves each client": (
            "To the server: its name and its software's versions. When it is asked, a clipped "
            "gradient, or its mean test loss and accuracy; for AFLBoost, its share of rows and its "
            "loss in each domain; which of the server's backbones it has; and any failure."
        ),
        "What is not protected": (
            "The pool and any schema, which are taken to be public. Which clients gave their "
            "names at the start, and so their number. What holds for many clients, since that is "
            "what the weights learn. A person with rows at several clients counts once at each. "
            "Whether the run stopped because the clients that it asked kept failing. The result, "
            "from clients that send false numbers. The protocol has had no outside audit."
        ),
    }
    if privacy.simulated:
        found["This was a simulation"] = (
            "The real sampling and noise were used, but one computer held all the rows. It may "
            "read or score several clients together, so one client's rows can bear on how "
            "another's are read."
        )
    return found


def open_statement(disclosure: Disclosure) -> Statement:
    """Return the statement of a run in which the server sees each site's own replies."""
    others = ["the list of columns and labels, words or symbols", "the weights"]
    if disclosure.joint:
        others.append("the joint models, with the edges of their bins")
    if disclosure.models:
        others.append("each other site's models, marked with its name")
    habits = ""
    if disclosure.form == "table":
        habits = " That also holds the totals of how the sites write each column."
    found = {
        "Sites": ", ".join(disclosure.sites),
        "Protection": (
            "None beyond encryption on the way. The server sees each site's own replies. They are "
            "counts, sums and models rather than rows, but they can show single rows, and a server "
            "that crafts its questions can read out the columns that a site allows."
        ),
        "What the server gets from each site": " ".join(what_leaves(disclosure)),
        "What the other sites get": (
            f"From the server: {', '.join(others[:-1])} and {others[-1]}. So does anyone who is "
            f"given the run folder.{habits}"
        ),
        "What stays at a site": (
            "Every column that its node.toml does not name, its own model, and the text of any "
            "error."
        ),
        "Who is trusted": (
            f"The server, with all of the above. {_SOFTWARE} The protocol has had no outside audit."
        ),
    }
    if disclosure.stock:
        found["Flower's stock nodes"] = (
            "A stock node runs whatever code the server sends, so nothing above binds the server "
            f"at these sites, whose whole files it can read: {', '.join(disclosure.stock)}."
        )
    if disclosure.simulated:
        found["This was a rehearsal"] = "One computer held all the rows and keys."
    return found


def what_leaves(disclosure: Disclosure) -> list[str]:
    """Return a sentence for each thing that the server gets from a site without secure sums."""
    told = ["Its name, its software's versions, and how many rows and persons it has."]
    if disclosure.form == "text":
        told.append(
            "If the run has a vocabulary, each word that five of its persons use, or five lines if "
            "it names no persons, with the word's count. How many words and bytes its text has."
        )
    elif disclosure.form == "symbols":
        told.append("Every symbol that it has, however rare.")
    else:
        told += [
            "The names and kinds of the allowed columns, with counts of their values.",
            "A hash, which can be guessed, of each category that five of its persons have.",
            f"Of each column, {_HABITS}. One placeholder in its target makes it refuse the run.",
            "The names of the columns that tell its persons apart, and how many test rows are of "
            "a person with training rows.",
            "Every label that it has, however rare, with the rows of each if it has two; or the "
            "rough range of a numeric target. For joint models, the rows of each whole number up "
            "to 20 in its target.",
        ]
    if disclosure.form == "table":
        told.append(
            "For a given model that only numbers its labels, its rows by label, answer and domain."
        )
    if disclosure.domains:
        told.append("The name of each of its domains, however rare, with its rows and losses.")
    if disclosure.joint:
        told.append(
            "Its counts and sums by label, by category, and by ranges of each column and of "
            "several at once. At one site a range often holds one row, and a leaf of a tree with "
            "one row shows that row's label and ranges. A rare category shows to whoever can "
            "guess its name."
        )
    if disclosure.times:
        told.append(
            f"Its events and censored rows by interval of time. {_TIMES} At one site an interval "
            "often holds one event, and its sums can show when a row was censored."
        )
    if disclosure.validated:
        told.append("Its rows, events and figures under a model that was fitted without it.")
    if disclosure.models:
        told.append("Models fitted on its rows, which can give some of their values away.")
    told.append(
        "Its losses and gradients in each round, its test figures, which can show a test row's "
        "score and label, and whether it gains by joining."
    )
    if disclosure.form == "table":
        told.append(
            "The mean prediction for its test rows with one column changed, which for a single "
            "row hints at its other values."
        )
    return told


def _exact(privacy: Privacy, joint: bool) -> Statement:
    """Return the paragraphs on secure sums that have no noise."""
    columns = (
        " Also the names of the columns that it allows, and whether each holds numbers, "
        "categories, dates or nothing; or for images and token ids, their names, types and shape."
    )
    totals = [
        "counts of rows, of each column's values and of the test rows' persons",
        "for text, counts of words and bytes",
        "the rows of each label, if there are two",
        "for a given model that only numbers its labels, the rows by label, answer and any domain",
        "a fingerprint of all the rows together",
        "how many sites have each column, label or domain",
        f"how many write a column in each way, by {_HABITS}",
    ]
    if not privacy.declared:
        totals.append(
            "which labels occur, however rare, or a numeric target's rough range and its rows with "
            "each whole number up to 20"
        )
    if privacy.domains:
        totals.append("the names of the domains, with their rows, losses and any test figures")
    if privacy.times:
        totals.append("the events and the censored rows by interval of time")
    if joint:
        totals.append(
            "counts and sums by label, by category, and by ranges of one column or several"
        )
    trusted = "At least two sites, to keep their keys and their numbers from the server."
    if len(privacy.sites) == 2:
        trusted = (
            "Both sites, to keep their keys and their numbers from the server. Each is also "
            "trusted by the other: with only two, a site can take its own part from a total, and "
            "so work out the other's. The shared model is made of such totals."
        )
    return {
        "Protection": (
            "Secure sums. Each site hides its numbers under random masks, which cancel only in the "
            "total over all sites. No noise is added, so there is no ε and no δ."
        ),
        "Unit": "A site's part of each sum. No row or person has protection of its own.",
        "Who is trusted": (
            "The server, to ask only the questions that fedboost asks; it may read all that it "
            f"gets. {trusted} {_SOFTWARE} {_KEYS}"
        ),
        "What leaves each site": (
            f"{_IN_THE_CLEAR}{'' if privacy.declared else columns} {_FINDINGS} "
            "Under masks, so that the server "
            f"learns their totals: {'; '.join(totals)}; losses, gradients and test figures, with "
            "the mean prediction when a column is changed. No row, no model and no error's text "
            "leaves."
        ),
        "What exact sums still show": " ".join(_still_shown(privacy, joint)),
        "What is not protected": (
            "The totals, and the model that is made from them, which every site gets. When each "
            "site answers, which hints at how many rows it has."
        ),
    }


def _still_shown(privacy: Privacy, joint: bool) -> list[str]:
    """Return a sentence for each thing that exact sums can still show."""
    shown = ["A sum over one row shows that row's part, though not its site."]
    if joint and privacy.fewest_persons:
        shown.append(
            f"A range of numbers is cut only into pieces that expect {privacy.fewest_persons} "
            "persons or more. Some rare values can still be read exactly: in trials, up to one in "
            "seven."
        )
    elif joint:
        shown.append("The ranges are so narrow that most values can be read exactly.")
    if joint:
        shown.append(
            "A rare category shows, with its count, to whoever can guess its name. A server that "
            "already has a person's row can often tell whether it took part: in trials, it could "
            "for a quarter of the rows of one table, and for nine in ten of a wider one."
        )
    if privacy.times:
        shown.append(f"{_TIMES} A lone censored row's time can show.")
    if privacy.validated:
        shown.append(
            "Validation leaves out each group of two or more sites in turn, so the server can work "
            "out a group's own counts and sums, and every site gets the models that are made of "
            "such sums. In a group of two, each site is trusted by the other: it can take its own "
            "part away, and so work out the other's rows, events and more. The sites' figures are "
            "pooled over all of them. If five or fewer have a figure, its totals say much about "
            "their values, though not whose each is."
        )
    return [
        *shown,
        "The test figures can show a single test row's score, with its label or its error.",
        "A sum to which only one site has rows to add, as for a category that it alone has, is "
        "that site's own.",
        "With the totals, a site's finding can show how it writes that column. A server that sends "
        "false totals can work that out for any site.",
        "Two runs on nearly the same rows, or with one site more, show their difference.",
        "A server that crafts its questions can single out rows, and read the allowed columns' "
        "values. Only differential privacy prevents that.",
    ]


def _noisy(privacy: Privacy) -> Statement:
    """Return the paragraphs on differential privacy."""
    unit = "One row."
    uncovered = "A person with several rows is protected less than one with one."
    if privacy.person:
        unit = f"One person: all the rows at one site that have the same {privacy.person!r}."
        uncovered = "A person with rows at several sites counts once at each, so is protected less."
    if privacy.colluding:
        helpers = f"even with the help of {counted(privacy.colluding, 'site')}"
    else:
        helpers = "so long as no site helps it"
    sums = "all of the run's" if privacy.sums is None else str(privacy.sums)
    return {
        "Protection": (
            "Differential privacy, on top of secure sums. Each site adds noise to its numbers and "
            "hides them under masks, so that the server sees only noisy totals over all sites."
        ),
        "Unit": f"{unit} In a file of text each line is a row, even inside quotation marks.",
        "Spent": (
            f"{_spent(privacy)}, on {sums} sums, the test figures included. Whether or not any one "
            "unit is in the data, no set of numbers that the server gets, and so no shared model, "
            f"becomes more than {_up(math.exp(privacy.epsilon or 0))} times as likely, give or "
            "take a chance of δ. Other runs on the same rows add to this; each site's ledger has "
            "its total."
        ),
        "Who is trusted": (
            "The sites, to add their noise and to keep their keys and ledgers. The server is not "
            f"trusted: it may ask what it likes, {helpers}. A site enforces this only if its "
            f"config has max-epsilon, which the server cannot see. {_SOFTWARE} {_KEYS}"
        ),
        "What leaves each site": (
            f"{_IN_THE_CLEAR} With noise and under masks: counts of rows, clipped gradients and "
            "test figures. No row, no model and no error's text leaves."
        ),
        "What is not protected": (
            "The schema and any given models, which are taken to be public. What holds for many "
            f"people, since that is what a model learns. {uncovered} Whether a site's file opens, "
            "and has the columns of the target and the person. Roughly how many rows a site has, "
            "which shows in how long it takes to answer."
        ),
    }


_HABITS = (
    "the rough size and spread of its numbers, whether many are zero, its common codes, and any "
    "placeholder such as 999"
)
_FINDINGS = (
    "Also, from a fixed list, whether a column there is far larger or smaller than at other sites, "
    "has other codes, has zeros that other sites lack, or holds a placeholder, and which. One "
    "placeholder in its target makes it refuse the run."
)
_TIMES = (
    "An event counts only by its interval. To find the intervals, a stretch of time is halved only "
    "if it holds 30 events over all sites. So a count can narrow an event down to half of such a "
    "stretch, which where events are that dense may be a single day. The last stretch ends with "
    "the follow-up, and so may be short however few its events."
)
_SOFTWARE = "Whoever supplied a site's software or its image is trusted with all of its rows."
_KEYS = "Whoever wrote a site's list of peers, or has seen its key, is trusted too."
_IN_THE_CLEAR = (
    "In the clear: its name, its software's versions, a public key, which of the server's models "
    "it holds, and the kind of any failure, from a fixed list."
)


def _spent(privacy: Privacy) -> str:
    return f"ε = {_up(privacy.epsilon or 0)} and δ = {privacy.delta:g}"


def _up(value: float) -> str:
    """Write a number to three significant digits, rounded up."""
    step = 10.0 ** (math.floor(math.log10(value)) - 2) if value else 1
    return f"{math.ceil(round(value / step, 9)) * step:,.9g}"
