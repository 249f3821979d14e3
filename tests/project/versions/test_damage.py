"""A damaged file is written again if it is derived from others, and is named if it is not."""

import json

import pytest

from helpers import cli, labelled, patients, served, update
from rarefold import RareClassifier, RarefoldError, load_model
from rarefold.model.live import stamp, version_of_file
from rarefold.project.data import ledger
from rarefold.project.run import running
from rarefold.project.upgrade import upgrade_stages

DAMAGE = [b"", b"\xff\x00\xfe", b"[1]", b'{"format": 1}', b'{"format": 1, "batches": [{"a": 1}]}']


@pytest.mark.parametrize("damage", DAMAGE)
def test_derived_files_stop_nothing_and_are_written_again(trained, damage):
    answers = served(trained)
    derived = [trained.batches / "learned.json", trained.state / "highest_version", trained.model]
    intact = [path.read_bytes() for path in derived]
    for path in (*derived, trained.state / "publishing", trained.state / "scored.jsonl"):
        path.write_bytes(damage)
    assert served(trained) == answers
    status, said = cli(trained.root, "history")
    assert (status, "1 latest of 1" in said) == (0, True), said
    with pytest.raises(RarefoldError, match=r"learned\.json is missing or damaged"):
        ledger.learned(trained)
    running.prepare(trained)
    assert [path.read_bytes() for path in derived] == intact


def test_a_newer_ledger_is_not_taken_for_a_damaged_one(trained):
    (trained.batches / "learned.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(RarefoldError, match="Upgrade"):
        running.prepare(trained)


def test_a_versions_damaged_tables_are_named(trained):
    answers = served(trained)
    for name in ("sample.parquet", "split.parquet"):
        path = trained.models / "versions/0001" / name
        path.write_bytes(path.read_bytes()[:-20])
    assert served(trained) == answers
    said = cli(trained.root, "predict", "data/raw/table.csv", "-o", "out.csv")[1]
    assert "sample.parquet is damaged. Restore it with `dvc checkout" in said
    for status, said in (
        cli(trained.root, "evaluate", "data/raw/table.csv", "--out", "cohort"),
        update(trained, patients(200, 1)),
    ):
        assert (status, "split.parquet is damaged" in said) == (2, True), said


def test_no_changed_bit_in_a_models_directory_gives_a_traceback(tmp_path):
    path = tmp_path / "model.skops"
    RareClassifier(classifier="incremental_svc", folds=2).fit(*labelled(100)).save(path)
    stamp(path, 7)
    intact = path.read_bytes()
    last_entry = intact.rindex(b"PK\x01\x02")
    n_refused = 0
    for position in range(last_entry, len(intact)):
        for bits in (1, 12, 64):
            damaged = bytearray(intact)
            damaged[position] ^= bits
            path.write_bytes(damaged)
            assert version_of_file(path) in (7, None)
            try:
                load_model(path)
            except RarefoldError as error:
                n_refused += str(path) in str(error)
    assert n_refused > 50


def test_a_rejected_file_leaves_a_links_target_and_is_shown_as_held(trained):
    (target := trained.root / "latest.csv").write_text("earlier answers")
    (link := trained.root / "link.csv").symlink_to(target)
    patients(50, 1).eval("weight = weight * 1000").to_csv(trained.root / "grams.csv", index=False)
    assert cli(trained.root, "predict", "grams.csv", "--strict", "-o", link)[0] == 3
    assert target.read_text() == "earlier answers"
    assert "held back" in cli(trained.root, "history")[1]
    assert cli(trained.root, "predict", "grams.csv", "-o", link)[0] == 3
    assert (link.is_symlink(), len(target.read_text().splitlines())) == (True, 51)


@pytest.mark.parametrize("key", ["2024", "1.5", "true", "2024-01-31"])
def test_a_key_that_dvc_cannot_sort_must_be_quoted(trained, key):
    path = trained.root / "params.yaml"
    text = path.read_text()
    path.write_text(text.replace("sentinels: {}", f"sentinels: {{{key}: [0], a: [1]}}"))
    with pytest.raises(RarefoldError, match=r"data\.sentinels has the key .* Quote it"):
        running.prepare(trained)
    path.write_text(text.replace("sentinels: {}", f'sentinels: {{"{key}": [0], a: [1]}}'))
    assert list(trained.params().data.sentinels) == [key, "a"]


def test_an_older_project_comes_to_ignore_dvcs_plots(trained):
    path = trained.root / ".gitignore"
    path.write_text(path.read_text().replace("dvc_plots/\n", ""))
    upgrade_stages(trained)
    upgrade_stages(trained)
    assert path.read_text().splitlines().count("dvc_plots/") == 1
