"""Columns that name a person or a record are set aside, and their look-alikes are not."""

import zlib

import numpy as np
import pandas as pd
import pytest

from fedboost import ClientData, FedBoost, simulate
from fedboost.data.describe import describe
from fedboost.data.identifiers import identifiers_of
from fedboost.data.persons import with_persons
from tests.support import linear_only

RNG, ROWS = np.random.default_rng(0), 240


def whole(low, high, distinct=ROWS):
    return np.resize(low + RNG.choice(high - low, distinct, replace=False), ROWS).astype(float)


def written(form, numbers):
    return [form.format(int(number)) for number in numbers]


def days(count):
    return pd.Timestamp("1950-01-01") + pd.to_timedelta(whole(0, count), "D")


IDENTIFIERS = {
    "MRN": whole(10**4, 10**6),
    "PatientID": whole(1, 9, 3),
    "patient": written("P{}", whole(100, 999, 30)),
    "Subject #": whole(1, 99, 12),
    "nhs_number": whole(4 * 10**9, 5 * 10**9, 60),
    "Case no.": whole(1, 999, 80),
    "household_id": whole(1, 999, 80),
    "kennung": whole(10**7, 10**8, 60),
    "ref": written("AB-{}", whole(10**5, 10**6, 40)),
    "contact": written("u{}@example.org", whole(1, 999, 40)),
    "Surname": written("Name{}", whole(1, 999, 40)),
    "date of birth": days(9_000),
}
FEATURES = {
    "platelets": whole(150_000, 450_000),
    "price": whole(10**6, 10**7),
    "budget": whole(10**4, 10**5) * 100,
    "seen": days(9_000).strftime("%Y%m%d").astype(float),
    "timestamp": whole(16 * 10**8, 17 * 10**8),
    "admitted": days(9_000),
    "postcode": written("{}", whole(10**4, 10**5, 40)),
    "week_number": whole(1, 53, 52),
    "admission_type_id": whole(1, 9, 8),
    "subject": written("course {}", whole(1, 9, 6)),
    "telephone": written("{}", whole(0, 2, 2)),
    "member_no": whole(0, 2, 2),
    "birth_weight": whole(2_000, 5_000),
    "drug_name": written("drug{}", whole(1, 99, 30)),
    "pt": whole(9, 40, 25),
    "risk_index": whole(0, 100, 50),
}


def test_identifiers_are_found_and_features_are_not():
    assert set(identifiers_of(pd.DataFrame(IDENTIFIERS | FEATURES))) == set(IDENTIFIERS)


@pytest.mark.parametrize("settings", [{}, {"joint": True}, {"joint": True, "secure": True}])
def test_no_identifier_is_learned_from_or_kept(settings):
    table = pd.DataFrame(IDENTIFIERS).assign(dose=RNG.random(ROWS))
    clients = dict.fromkeys("abc", (table, table["patient"] < "P550"))
    model = simulate(FedBoost(**settings), clients, 3, models=linear_only).ensemble
    assert list(model.required_columns) == ["dose"]
    assert not any(column.known for column in model.schema.columns)


def test_a_category_is_listed_only_if_five_persons_hold_it():
    patients = np.arange(ROWS) % 12
    table = pd.DataFrame({"patient_id": patients, "disease": np.where(patients < 4, "rare", "flu")})
    disease = describe(with_persons(ClientData("a", table, patients % 2))).columns[1]
    assert [hashes[0] for hashes in disease.categories] == [zlib.crc32(b"flu")]
