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
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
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
from rarefold.orchestration.server import free_port
from rarefold.project.data.rows import read_batch
from rarefold.serving.journal import access
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import as_file_table, from_cells, stored_columns, to_cells
from rarefold.serving.journal.store import Journal
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app
from rarefold.tasks.registry import task_of

pytestmark = [
    pytest.mark.usefixtures("without_drawings"),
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
    monkeypatch.setattr(access, "RECENT_ROWS", 10)  # so that these few rows are folded often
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
    assert np.abs(alone - whole[500:].to_numpy()).max() > 0.01  # so the journal has work to do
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
    first = predict(cards, LATER, "--dry-run")["probability"]
    predict(cards, LATER[:400])
    with service(cards) as client:
        assert_same(ask(client, LATER[400:420]), first[400:420])
        assert "published" in update(cards, TABLE[1800:2100])[1]
        second = load_model(cards.model).predict_proba(LATER[300:])[:, 1]
        assert_same(ask(client, LATER[420:500]), second[120:200])
        assert np.abs(second[120:200] - first[420:500]).max() > 0.01
        cli(cards.root, "rollback")
        assert_same(ask(client, LATER[500:]), first[500:])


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
        with contextlib.closing(sqlite3.connect(cards.journal)) as database, database:
            database.execute(statement)

    run("UPDATE rarefold_rows SET scored_at = scored_at - 401 * 86400 WHERE number <= 10")
    predict(cards, LATER[30:35])
    assert journal_of(cards).index.tolist() == list(range(11, 36))
    run("UPDATE rarefold_journal SET format = 2")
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
