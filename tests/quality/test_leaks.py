import numpy as np
import pandas as pd
import pytest

from helpers import patients
from rarefold.parameters.params import Params
from rarefold.project.data.examined import examine
from rarefold.quality.leaks import ClassJudge

WORDS = ["seen", "by", "the", "team", "today", "after", "a", "call", "file", "was", "read"]


@pytest.fixture
def named(tmp_path):
    """Return a function from a table and its `data` keys to the columns of each kind of finding."""

    def find(table, target="label", **keys):
        table.to_csv(tmp_path / "a.csv", index=False)
        changes = {f"data.{key}": value for key, value in (keys | {"target": target}).items()}
        columns = {}
        for finding in examine(tmp_path / "a.csv", Params().changed(changes), stop=False).findings:
            if finding.action == "stop" or finding.kind == "near_copies":
                columns.setdefault(finding.kind, []).extend(finding.columns)
        return columns

    return find


def notes(rng, rows):
    return pd.Series([" ".join(rng.choice(WORDS, 6)) for _ in range(rows)])


def leaks_of(ill, rng):
    rows = len(ill)
    amount = rng.lognormal(4, 1, rows).round(2)
    dates = pd.Series(pd.Timestamp("2022") + pd.to_timedelta(rng.integers(0, 700, rows), "D"))
    outcome = 2 * rng.integers(0, 75, rows) + ill
    return {
        "word": np.where(ill, "closed", "open"),
        "mostly_right": (ill ^ (rng.random(rows) < 0.02)).astype(int),
        "noisy": rng.normal(5 * ill).round(3),
        "in_the_middle": np.where(
            ill, rng.uniform(4, 5, rows), rng.choice([0, 6], rows) + amount % 3
        ),
        "refund": amount * ill,
        "some_refunds": amount * (ill & (rng.random(rows) < 0.5)),
        "cause": np.where(
            ill & (rng.random(rows) < 0.5), rng.choice(["heart", "lung"], rows), None
        ),
        "died_on": dates.where(ill),
        "written_for_one_class": notes(rng, rows).where(ill),
        "states_it": notes(rng, rows) + np.where(ill, " upheld", " not upheld"),
        "states_it_two_ways": notes(rng, rows)
        + np.where(ill, rng.choice([" died", " rip"], rows), ""),
        "outcome": [f"K{code}" for code in outcome],
        "outcome_as_number": outcome,
    }


def test_every_kind_of_leak_is_named_and_none_once_its_rows_are_shuffled(named):
    table = patients(1_000)
    rng = np.random.default_rng(0)
    leaks = pd.DataFrame(leaks_of((table["label"] == "ill").to_numpy(), rng))
    # A code of many values could also be a patient's, and that question offers to drop it too.
    expected = {"cases": ["outcome"], "leak": list(leaks.drop(columns="outcome"))}
    assert named(table.join(leaks)) == expected
    assert named(table.join(leaks.sample(frac=1, random_state=0, ignore_index=True))) == {}


def test_leaks_among_several_classes_are_named_and_a_strong_measurement_is_not(named):
    rng = np.random.default_rng(0)
    label = rng.choice(["well", "flu", "pox"], 900, p=[0.8, 0.1, 0.1])
    table = pd.DataFrame(
        {
            "spots": rng.normal(8 * (label == "pox")).round(2),
            "is_rare": (label != "well").astype(int),
            "bill": rng.normal(8 * (label != "well")).round(2),
            "flu_notes": notes(rng, 900).where(label == "flu"),
            "label": label,
        }
    )
    assert named(table) == {"leak": ["is_rare", "bill", "flu_notes"]}


@pytest.mark.parametrize("cut", ["top 10%", "bottom 10%"])
def test_a_copy_of_a_numeric_target_is_named_in_any_unit_and_with_wrong_cells(named, cut):
    rng = np.random.default_rng(0)
    cost = rng.lognormal(2, 1.5, 800)
    table = pd.DataFrame(
        {
            "estimate": cost * rng.lognormal(0, 0.6, 800),
            "paid": np.where(rng.random(800) < 0.25, 0, cost),
            "taxed": np.where(rng.random(800) < 0.6, np.nan, 1.2 * cost),
            "left": np.where(rng.random(800) < 0.2, 0, -np.log(cost)),
            "cost": cost,
        }
    )
    assert named(table.round(3), "cost", cut=cut) == {"leak": ["paid", "taxed", "left"]}


def test_a_target_that_is_mostly_zero_is_not_copied_by_every_column(named):
    rng = np.random.default_rng(0)
    cost = rng.lognormal(size=800) * (rng.random(800) < 0.2)
    table = pd.DataFrame({"x": rng.normal(size=800), "flag": rng.integers(0, 2, 800), "cost": cost})
    assert named(table.round(3), "cost", cut="top 5%") == {}


def cohort(rng, rows=800):
    death = rng.exponential(6_000, rows)
    end = np.where(
        rng.random(rows) < 0.15, rng.uniform(10, 360, rows), rng.uniform(1_500, 2_500, rows)
    )
    table = pd.DataFrame({"x": rng.normal(size=rows).round(3), "label": (death < end).astype(int)})
    return table, np.minimum(death, end).round()


@pytest.mark.parametrize("name", ["followup_days", "OS_MONTHS", "time", "v17"])
def test_follow_up_time_is_named_under_any_name(named, name):
    table, days = cohort(np.random.default_rng(0))
    assert named(table.assign(**{name: days})) == {"follow_up": [name]}
    # A new row has no follow-up yet, so a plain name is enough, however little the column tells.
    assert bool(named(table.assign(**{name: days[::-1]}))) == (name not in ("time", "v17"))


def test_follow_up_time_between_two_dates_is_named(named):
    rng = np.random.default_rng(0)
    table, days = cohort(rng)
    start = pd.Timestamp("2005") + pd.to_timedelta(rng.integers(0, 5_000, len(days)), "D")
    dated = table.assign(closed=start + pd.to_timedelta(days, "D"), opened=start)
    assert named(dated) == {"follow_up": ["closed"]}


def test_measurements_that_are_lower_for_the_events_are_not_follow_up_time(named):
    rng = np.random.default_rng(0)
    ill = rng.random(800) < 0.15
    table = pd.DataFrame(
        {
            "ejection_fraction": rng.normal(55 - 15 * ill, 10).round(),
            "income": rng.lognormal(10 - ill, 0.8).round(),
            "age_years": np.where(
                ill, rng.uniform(0, 70, 800), rng.triangular(0, 80, 85, 800)
            ).round(),
            "label": ill.astype(int),
        }
    )
    assert named(table) == {}


def test_groups_and_single_rows_cannot_be_memorised():
    codes = np.repeat(np.arange(200) % 5 == 0, 5).astype(int)
    patient = np.arange(1_000) // 5

    def accuracy(values, units):
        return ClassJudge.of(codes, units, np.bincount(codes)).of_categories(values)[0][1]

    assert accuracy(patient, np.arange(1_000)) > 0.98
    assert accuracy(patient, patient) == pytest.approx(0.5)
    assert accuracy(np.arange(1_000), np.arange(1_000)) == pytest.approx(0.5, abs=0.05)


def random_rows(rng, rows=400):
    table = pd.DataFrame(rng.normal(size=(rows, 6)).round(3), columns=list("abcdef"))
    return table.assign(label=(rng.random(rows) < 0.15).astype(int))


def test_near_copies_are_named_with_what_differs_until_the_advice_is_followed(named):
    rng = np.random.default_rng(0)
    table = pd.concat([random_rows(rng)] * 2).rename_axis("case").reset_index()
    table["sent"] = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 365, 800), "D")
    assert named(table.drop(columns="case")) == {"near_copies": ["sent"]}
    assert named(table, drop=["case", "sent"]) == {}
    assert named(table, group="case") == {}
    assert named(table.assign(label=rng.permutation(table["label"])), drop=["case"]) == {}


def test_rows_measured_twice_are_near_copies_even_if_they_are_few(named):
    rng = np.random.default_rng(0)
    table = random_rows(rng, 2_000)
    again = table[:400].copy()
    again[list("abcdef")] += rng.normal(0, 0.01, (400, 6)).round(3)
    assert named(pd.concat([table, again])) == {"near_copies": []}
    assert named(table) == {}
