"""The journal, in SQLite and in a real PostgreSQL server, and the same answer by every route."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import warnings
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql
from fastapi.testclient import TestClient

from helpers import (
    LINEAR,
    QUICK,
    claims,
    cli,
    copy_of,
    eventually,
    journal_of,
    make_project,
    orders,
    payments,
    predict,
    run_stages,
    start,
    update,
)
from rarefold import RareClassifier, load_model
from rarefold._core.errors import RarefoldError
from rarefold.history.state import History
from rarefold.orchestration.server import free_port
from rarefold.project.data.rows import read_batch
from rarefold.project.layout import Project
from rarefold.project.versions.update import update as learn
from rarefold.serving.journal import database, following
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import as_file_table, from_cells, stored_columns, to_cells
from rarefold.serving.journal.store import Journal
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app
from rarefold.tasks.registry import task_of

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*raise an alarm"),
]
TABLE = payments().rename_axis("payment_id").reset_index()
PAST, LATER = TABLE[:1800], TABLE[1800:].drop(columns="fraud")
ROLES = {"data.entity": "card", "data.time": "paid", "data.label_delay": "2D"}


@pytest.fixture(scope="module")
def cards_once(tmp_path_factory):
    changes = QUICK | ROLES | {"evaluate.baselines": False, "split.refit": True}
    project = make_project(tmp_path_factory.mktemp("cards"), PAST, changes, target="fraud")
    run_stages(project)
    return project


@pytest.fixture
def cards(cards_once, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "STRETCH", 10)  # so that these few rows are folded often
    return copy_of(cards_once, tmp_path)


@pytest.fixture(scope="module")
def postgresql():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1] and "CI" not in os.environ:
        pytest.skip("PostgreSQL is not installed.")
    programs, port = Path(found[-1]).parent, free_port()
    user = {"user": "nobody"} if os.getuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        options = {"check": True, "cwd": folder, "stdout": subprocess.DEVNULL, **user}
        subprocess.run([programs / "initdb", "data", "-U", "test", "-E", "UTF8", "-N"], **options)
        settings = f"-h 127.0.0.1 -p {port} -k {folder}"
        subprocess.run([programs / "pg_ctl", "start", "-D", "data", "-o", settings], **options)
        yield f"postgresql://test@127.0.0.1:{port}/postgres"
        subprocess.run([programs / "pg_ctl", "stop", "-D", "data", "-m", "immediate"], **options)


@contextlib.contextmanager
def service(project, place=None):
    with JournalAccess(str(place or project.journal)) as access:
        yield TestClient(build_app(LiveModelWatcher(ModelSource(project), access)))


def ask(client, rows):
    records = json.loads(rows.to_json(orient="records", date_format="iso"))
    reply = client.post("/predict", json={"rows": records})
    assert reply.status_code == 200, reply.text
    return [row["probability"] for row in reply.json()["predictions"]]


def one_at_a_time(client, rows):
    return [ask(client, rows[number : number + 1])[0] for number in range(len(rows))]


def assert_same(one, other):
    np.testing.assert_allclose(one, other, rtol=1e-9)


def test_every_route_gives_the_answers_of_the_whole_file(cards):
    whole = predict(cards, LATER, "--dry-run")["probability"]
    assert not cards.journal.exists()
    assert_same(whole, load_model(cards.model).predict_proba(LATER)[:, 1])
    alone = predict(cards, LATER[500:], "--dry-run")["probability"]
    assert np.abs(alone - whole[500:].to_numpy()).max() > 1e-4  # so the journal has work to do
    answers = [*predict(cards, LATER[:150])["probability"]]
    with service(cards) as client:
        answers += one_at_a_time(client, LATER[150:200])
        answers += [*predict(cards, LATER[200:400], "--jobs", 2)["probability"]]
        answers += ask(client, LATER[400:480])
    with service(cards) as restarted:
        answers += one_at_a_time(restarted, LATER[480:500])
    answers += [*predict(cards, LATER[500:], "--strict")["probability"]]
    assert_same(answers, whole)
    assert_same(journal_of(cards)["probability"], whole)
    assert_same(predict(cards, LATER[300:350])["probability"], whole[300:350])
    assert len(journal_of(cards)) == len(LATER)


def test_a_late_row_sees_only_earlier_rows_and_later_rows_see_it(cards):
    whole = predict(cards, LATER, "--dry-run")["probability"].to_numpy()
    is_late = np.isin(np.arange(len(LATER)), [20, 300, 395])
    predict(cards, LATER[:400][~is_late[:400]])
    with service(cards) as client:
        assert_same(one_at_a_time(client, LATER[is_late]), whole[is_late])
        assert_same(ask(client, LATER[400:]), whole[400:])


def test_the_routes_agree_across_an_update_and_a_rollback(cards):
    def replayed():
        """The live model's answers, given the labels of the first 300 rows."""
        labels = TABLE["fraud"][:2100].reindex(LATER.index)
        with warnings.catch_warnings(action="ignore"):  # of the rows that it has learned
            return load_model(cards.model).replay(LATER, labels)[:, 1]

    first = predict(cards, LATER, "--dry-run")["probability"]
    predict(cards, LATER[:400])
    with service(cards) as client:
        assert_same(ask(client, LATER[400:420]), first[400:420])
        assert "published" in update(cards, TABLE[1800:2100])[1]
        assert_same(ask(client, LATER[420:500]), (second := replayed())[420:500])
        cli(cards.root, "rollback")
        assert_same(ask(client, LATER[500:]), (third := replayed())[500:])
    assert min(np.abs(third - other)[500:].max() for other in (first, second)) > 0.01


@pytest.mark.slow
def test_services_share_one_postgresql_journal(cards, postgresql):
    whole = predict(cards, LATER, "--dry-run")["probability"]
    with service(cards, postgresql) as one, service(cards, postgresql) as other:
        answers = [ask((one, other)[n % 2], LATER[n : n + 1])[0] for n in range(40)]
        assert_same(answers, whole[:40])
        # Both get the same rows at once, in pieces.
        senders = [
            threading.Thread(
                target=lambda c=client: [ask(c, LATER[n : n + 20]) for n in range(40, 400, 20)]
            )
            for client in (one, other)
        ]
        [sender.start() for sender in senders]
        [sender.join() for sender in senders]
    cards.edit_params({"journal.url": postgresql})
    assert_same(predict(cards, LATER[400:])["probability"], whole[400:])
    assert "published" in update(cards, TABLE[1800:][["payment_id", "fraud"]])[1]
    assert cli(cards.root, "monitor")[0] == 0
    assert json.loads((cards.reports / "live.json").read_text())["rows"] == len(LATER)
    assert not cards.journal.exists()
    status, said = cli(cards.root.parent, "predict", "to score.csv", "--model", cards.root)
    assert status and "--journal" in said


@pytest.mark.slow
def test_a_kill_loses_no_row_that_was_answered(cards):
    process = start(cards.root, "rarefold", "serve", "--port", 0)
    answered = []

    def send(client):
        with contextlib.suppress(httpx.TransportError):
            for number in range(len(LATER)):
                ask(client, LATER[number : number + 1])
                answered.append(str(LATER["payment_id"].iloc[number]))

    try:
        address = re.search(r"http://\S+:\d+", process.stdout.readline())[0]
        with httpx.Client(base_url=address, trust_env=False) as client:
            (sender := threading.Thread(target=send, args=[client])).start()
            eventually(lambda: len(answered) >= 15, 60, 0.001)
            process.kill()
            sender.join()
    finally:
        process.kill()
        process.communicate()
    assert journal_of(cards)["id"].tolist()[: len(answered)] == answered


def test_a_held_file_enters_no_history(cards):
    LATER.eval("amount = amount * 1000").to_csv(cards.root / "cents.csv", index=False)
    assert cli(cards.root, "predict", "cents.csv", "--strict")[0] != 0
    assert journal_of(cards).empty


def test_old_rows_are_deleted_and_a_newer_or_damaged_journal_is_named(cards):
    predict(cards, LATER[:30])

    def run(statement):
        with contextlib.closing(sqlite3.connect(cards.journal)) as stored, stored:
            stored.execute(statement)

    run("UPDATE rarefold_rows SET scored_at = scored_at - 401 * 86400 WHERE number <= 10")
    predict(cards, LATER[30:35])
    assert journal_of(cards).index.tolist() == list(range(11, 36))
    run("UPDATE rarefold_journal SET format = 3")
    with pytest.raises(RarefoldError, match="format"):
        Journal(cards.journal)
    cards.journal.write_text("Not a database. " * 100)
    status, said = cli(cards.root, "predict", "../to score.csv")
    assert status and str(cards.journal) in said
    with service(cards) as client:
        row = json.loads(LATER[:1].to_json(orient="records", date_format="iso"))
        assert client.post("/predict", json={"rows": row}).status_code == 503


def test_only_rows_with_an_id_or_an_entity_are_recorded(tmp_path):
    project = make_project(tmp_path, orders(400), QUICK | {"evaluate.baselines": False})
    run_stages(project)
    rows = orders(20, 1)
    predict(project, rows.drop(columns="order_id"))
    assert not project.journal.exists()
    predict(project, rows.assign(order_id=[None] * 5 + list(range(15))))
    with service(project) as client:
        ask(client, rows[5:].assign(order_id=np.arange(15.0)))
    assert journal_of(project)["id"].tolist() == [str(number) for number in range(15)]


def test_every_kind_of_column_comes_back_from_the_journal_and_from_its_batch(tmp_path):
    X, y = claims()
    schema = RareClassifier(**LINEAR).fit(X, y).schema_
    rows = schema.conform(schema.select(X))
    again = from_cells(to_cells(rows), schema, stored_columns(schema))
    pd.testing.assert_frame_equal(again, rows, check_exact=True)
    labelled = as_file_table(again, schema).assign(**{schema.target: schema.classes[0]})
    labelled.to_parquet(tmp_path / "batch.parquet")
    read = schema.conform(
        read_batch(tmp_path / "batch.parquet", task_of(schema), schema.parser())[0]
    )
    pd.testing.assert_frame_equal(read[list(rows)].reset_index(drop=True), rows, check_exact=True)


FORMAT_1 = Path(__file__).parents[2] / "fixtures/journal_1"


@pytest.fixture
def places(postgresql, tmp_path):
    """An SQLite file, and a new PostgreSQL database with no encoding, as `initdb` may make one."""
    import psycopg

    with psycopg.connect(postgresql, autocommit=True) as server:
        server.execute(
            f"CREATE DATABASE {tmp_path.name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"
        )
    return {
        "sqlite": str(tmp_path / "j.db"),
        "postgresql": postgresql.replace("/postgres", f"/{tmp_path.name}"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_journal_of_format_1_keeps_all_and_its_folded_ids_still_match(tmp_path, places, kind):
    """Its simulated payments have ids such as Pay0801 and 00802, and the last was corrected."""
    shutil.unpack_archive(FORMAT_1 / "project.zip", tmp_path / "project")
    project = Project(tmp_path / "project")
    with contextlib.closing(sqlite3.connect(project.journal)) as stored:
        old = pd.read_sql("SELECT * FROM rarefold_rows", stored)
    if kind == "postgresql":
        url = places[kind].replace("postgresql:", "postgresql+psycopg:")
        with sql.create_engine(
            f"{url}?client_encoding=utf8", poolclass=sql.NullPool
        ).begin() as server:
            server.exec_driver_sql((FORMAT_1 / "postgresql.sql").read_text())
            server.exec_driver_sql("INSERT INTO rarefold_journal VALUES (1)")
            flags = dict.fromkeys(["alarm", "rare", "settled"], "boolean")
            old.astype(flags).to_sql("rarefold_rows", server, if_exists="append", index=False)
        project.journal.unlink()
        project.edit_params({"journal.url": places[kind]})
    later = pd.read_parquet(FORMAT_1 / "later.parquet")
    assert cli(project.root, "journal", "backup", tmp_path / "copy.db")[0] == 0
    with contextlib.closing(Journal(tmp_path / "copy.db")) as copy:
        kept = ["time", "scored_at", "version", "probability", "label", "rare"]
        pd.testing.assert_frame_equal(
            copy.versions()[kept], old.set_index("number")[kept], check_dtype=False
        )
        assert copy.cells_of(old["number"]).tolist() == old["cells"].tolist()
        assert len(copy.table()) == len(old) - 1
    # Only the card of the row that counted twice gets other answers.
    asked = later[100:].query("card != @later.card[99] and terminal != @later.terminal[99]")
    with contextlib.closing(
        Journal(places[kind] if kind == "postgresql" else project.journal)
    ) as journal:
        labels = journal.table()["label"].count()
        answers = predict(project, later[100:], "--dry-run").set_axis(later.index[100:])
        is_young = later["paid"][100:].min() > asked["paid"] - pd.Timedelta("2D")
        assert_same(answers["probability"][asked.index][is_young], asked["expected"][is_young])
        if kind == "sqlite":  # the rest is the same on both
            later[:100][["payment_id", "fraud"]].to_csv(
                path := tmp_path / "labels.csv", index=False
            )
            assert learn(project, project.params(), path, force=True).status == "published"
            assert journal.table()["label"].count() == labels + 100
            assert (
                load_model(project.model).model_.history.streams["earlier rows of card"].places.size
                <= 3 * 60
            )


def entries(numbers):
    return [
        {"id": str(n), "time": None, "place": None, "probability": 0.1, "cells": '{"é":1}'}
        for n in numbers
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_stalled_writer_fails_other_writers_and_stops_no_reader_or_backup(
    places, kind, tmp_path, monkeypatch
):
    monkeypatch.setattr(database, "WAIT_SECONDS", 1)
    with (
        contextlib.closing(Journal(places[kind])) as one,
        contextlib.closing(Journal(places[kind])) as other,
    ):
        one.record(entries(range(100)), file := one.add_file("first.csv", "rows"))
        with one.writing():
            with pytest.raises(database.JournalUnavailable, match="lock"):
                other.record(entries([100]))
            with JournalAccess(places[kind], dry_run=True) as reader:
                reader.journal.copy_to(tmp_path / "copy.db")
        one.record(entries(range(90, 110)))
        one.set_state(file, database.WITHDRAWN)
        assert one.table()["id"].tolist() == list(map(str, range(90, 110)))
        assert one.forget("95", None) == (1, 0) and one.prune(np.inf, 0, False) == 109
    with contextlib.closing(Journal(tmp_path / "copy.db")) as copy:
        assert copy.cells_of(copy.table().index).tolist() == ['{"é":1}'] * 100


def test_a_running_service_follows_a_restore_and_a_deletion_and_refuses_a_removal(cards, tmp_path):
    def assert_as_after_a_restart(client, rows):
        restarted = predict(cards, rows, "--dry-run")["probability"]
        assert_same(ask(client, rows), restarted)

    with service(cards) as client:
        ask(client, LATER[:100])
        assert cli(cards.root, "journal", "backup", backup := tmp_path / "backup.db")[0] == 0
        ask(client, LATER[100:300])
        ask(client, LATER[300:301])
        with (
            contextlib.closing(sqlite3.connect(backup)) as old,
            contextlib.closing(sqlite3.connect(cards.journal)) as live,
        ):
            old.backup(live)
        assert_as_after_a_restart(client, LATER[301:400])
        cli(cards.root, "journal", "forget", LATER["card"].iloc[400])
        assert_as_after_a_restart(client, LATER[400:450])
        for path in cards.state.glob("journal.db*"):
            path.unlink()
        row = json.loads(LATER[:1].to_json(orient="records", date_format="iso"))
        assert client.post("/predict", json={"rows": row}).status_code == 503


def test_a_late_row_folds_no_more_of_a_long_journal_than_of_a_short_one(cards, monkeypatch):
    read, recall = [], History.recall

    def counting(self, rows, schema, others, **more):
        read.append(sum(len(part.ids) for part in others))
        return recall(self, rows, schema, others, **more)

    monkeypatch.setattr(History, "recall", counting)
    with service(cards) as client:
        ask(client, LATER.drop(index=2380))
        ask(client, LATER[:40].assign(payment_id=range(40), paid=pd.Timestamp("2062-01-01")))
        one_at_a_time(client, LATER.loc[[2399, 2380, 2399]])
    assert max(read[-3:]) <= 100


def test_a_row_without_an_id_is_corrected_by_replace_and_rows_that_tie_all_stay(cards):
    rows = LATER[:60].drop(columns="payment_id")
    right = predict(cards, LATER[60:200], "--journal", "clean.db", "--dry-run")["probability"]
    predict(cards, rows, "--journal", "clean.db")
    clean = predict(cards, LATER[60:200], "--journal", "clean.db")["probability"]
    predict(cards, rows.assign(amount=rows["amount"] + 30))
    predict(cards, rows, "--replace")
    assert_same(predict(cards, LATER[60:200])["probability"], clean)
    assert np.abs(clean - right).max() > 0.001
    predict(cards, rows[:1].assign(amount=1.0))
    assert len(journal_of(cards)) == 201


def test_an_export_starts_a_journal_and_follows_the_retention_of_any_other(cards, tmp_path):
    whole = predict(cards, LATER[:300], "--dry-run")["probability"]
    assert cli(cards.root, "export", tmp_path / "export")[0] == 0
    model = ["--model", tmp_path / "export/model.skops"]
    pieces = [predict(cards, rows, *model) for rows in (LATER[:200], LATER[200:300])]
    assert_same(pd.concat(pieces)["probability"], whole)
    cards.edit_params({"journal.keep_days": None})
    predict(cards, LATER[:50])
    with contextlib.closing(sqlite3.connect(cards.journal)) as stored, stored:
        stored.execute("UPDATE rarefold_rows SET scored_at = scored_at - 401 * 86400")
    predict(cards, LATER[50:60], *model, "--journal", cards.journal)
    assert len(journal_of(cards)) == 60


@pytest.mark.parametrize(("days", "n_left"), [(3, 31), (5, 6)])
def test_retention_spares_labels_that_are_not_due_or_not_learned(cards, days, n_left):
    cards.edit_params({"journal.keep_days": 1})
    predict(cards, LATER[:30])
    with contextlib.closing(Journal(cards.journal)) as journal:
        facts = {"label": "0", "rare": False, "settled": True, "inferred": False}
        journal.add_labels(pd.DataFrame(facts, range(1, 6)), journal.add_file("five", "labels"))
        with journal.writing() as connection:
            connection.exec_driver_sql(
                f"UPDATE rarefold_rows SET scored_at = scored_at - {days} * 86400"
            )
    predict(cards, LATER[30:31])
    assert len(journal_of(cards)) == n_left
