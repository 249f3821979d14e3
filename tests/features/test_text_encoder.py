"""Free text read by a pretrained encoder. All but the last test use a tiny one, built here."""

import json
import os
import shutil
import stat
import subprocess
import zipfile
from collections import Counter
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from helpers import SMALL_BLEND, cli, make_project, run_stages
from rarefold import RareClassifier, RarefoldError, RareRegressor, load_model
from rarefold._core.errors import RarefoldWarning
from rarefold.features import embeddings, encoder_files, meaning
from rarefold.features.embeddings import TextEncoder
from rarefold.features.encoder_files import CACHE, DEFAULT, training_in
from rarefold.features.levels import feature_folds
from rarefold.features.meaning import EmbeddingScore
from rarefold.schema.splits import TrainingRows
from rarefold.serving.journal.store import Journal

library = pytest.importorskip("sentence_transformers")

FILLERS = [
    "my", "the", "flight", "seat", "crew", "was", "bag", "today", "gate", "meal", "late", "window",
    "ticket", "again", "very", "and", "fine", "at", "desk", "trip",
]  # fmt: skip
# Made-up words. The tiny encoder gives all those of one meaning the same vector.
LOST, FOUND = (
    list(map("".join, letters))
    for letters in np.random.default_rng(0).choice(list(ascii_lowercase), (2, 1_000, 8))
)


def build_encoder(folder, seed=0):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *LOST, *FOUND]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes))
    vectors = model.embeddings.word_embeddings.weight.data
    vectors[-2_000:-1_000], vectors[-1_000:] = vectors[-1_001].clone(), vectors[-1].clone()
    model.save_pretrained(folder)
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return build_encoder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def embedded(monkeypatch):
    """How often the network has been given each text, in a process that remembers none."""
    from rarefold.features.pretrained import Network

    counts, embed = Counter(), Network.embed
    monkeypatch.setattr(
        Network, "embed", lambda self, texts: counts.update(texts) or embed(self, texts)
    )
    embeddings._recent_embedders.cache_clear()
    return counts


def complaints(rows=300, seed=0):
    """Simulated notes. Each has one made-up word, which means "lost" in the rare ones."""
    rng = np.random.default_rng(seed)
    rare = rng.permutation(rows) < 0.12 * rows
    words = rng.choice(FILLERS, (rows, 7)).astype(object)
    words[:, 3] = np.where(rare, rng.choice(LOST, rows), rng.choice(FOUND, rows))
    table = pd.DataFrame({"note": list(map(" ".join, words)), "fare": rng.normal(size=rows)})
    table.loc[~rare & (rng.random(rows) < 0.03), "note"] = None
    return table, rare


def classifier(encoder, **arguments):
    name = encoder and str(encoder)
    settings = {"train.text_encoder": name, **SMALL_BLEND}
    return RareClassifier(folds=2, random_state=0, settings=settings, **arguments)


@pytest.mark.filterwarnings("ignore::rarefold._core.errors.BatchWarning")
def test_a_word_that_training_never_had_is_understood_and_named(tiny, tmp_path):
    model = classifier(tiny).fit(*complaints())
    later, rare = complaints(seed=1)
    plain = classifier(None).fit(*complaints())
    assert roc_auc_score(rare, plain.predict_proba(later)[:, 1]) < 0.7
    assert roc_auc_score(rare, model.predict_proba(later)[:, 1]) > 0.95
    model.save(tmp_path / "model.skops")
    later[rare].head(3).to_csv(tmp_path / "later.csv", index=False)
    cli(
        tmp_path, "predict", "later.csv", "--model", "model.skops", "--explain", "--output", "a.csv"
    )
    reasons = pd.read_csv(tmp_path / "a.csv")["reason_1"]
    assert reasons.str.extract(r"words: (\w+)")[0].isin(LOST).all()


def test_a_value_is_predicted_from_the_meaning_too(tiny):
    table, rare = complaints()
    values = 5 * rare + np.random.default_rng(0).normal(size=len(rare))
    settings = {"train.text_encoder": str(tiny)}
    fitted = RareRegressor(regressor=Ridge(), folds=2, random_state=0, settings=settings).fit(
        table, values
    )
    later, rare = complaints(seed=1)
    assert roc_auc_score(rare, fitted.predict(later)) > 0.9


def test_embeddings_are_the_librarys_own_whatever_their_batch(tiny, embedded):
    texts = [" ".join(FILLERS[start : start + n]) for n in (1, 5, 9) for start in range(4)]
    theirs = library.SentenceTransformer(str(tiny)).encode(texts, normalize_embeddings=True)
    encoder = TextEncoder(str(tiny))
    alone = encoder.embed(texts[5:6])
    np.testing.assert_allclose(encoder.embed(texts), theirs, atol=1e-6)
    np.testing.assert_allclose(alone, theirs[5:6], atol=1e-6)
    assert np.abs(theirs[4] - theirs[5]).max() > 0.01
    assert embedded == Counter(texts)


def test_text_that_only_names_a_rows_group_gets_no_score(tiny, monkeypatch):
    groups = np.arange(600) // 10
    X = complaints(60, seed=4)[0].iloc[groups].fillna("")
    codes = (np.random.default_rng(0).permutation(60) < 30)[groups].astype(int)

    monkeypatch.setattr(meaning, "RIDGE", 0.01)  # so that 32 dimensions can tell 60 texts apart

    def scores(units):
        score = EmbeddingScore("note", TextEncoder(str(tiny)), seed=0)
        folds = feature_folds(TrainingRows(X, codes, units), 0)
        return np.hstack([score.fit_transform(X, folds), score.transform(X)])

    assert not scores(groups).any()
    assert scores(np.arange(600)).any(axis=0).all()


def test_the_score_is_a_ridge_regressions(tiny):
    table, rare = complaints()
    texts, rare = table["note"].dropna().tolist(), rare[table["note"].notna()]
    rows = TextEncoder(str(tiny)).embed(texts).astype(float)
    slopes = meaning._discriminants(rows, rare[:, None].astype(float))[:, 0]

    def by_ridge(ridge):
        alpha = ridge * len(rows) * rows.var(axis=0).mean()
        return zscore(Ridge(alpha).fit(rows, rare).predict(rows))

    np.testing.assert_allclose(rows @ slopes[:-1] + slopes[-1], by_ridge(meaning.RIDGE), atol=1e-6)
    assert np.abs(by_ridge(meaning.RIDGE) - by_ridge(0.1)).max() > 0.1


def test_a_model_needs_its_own_encoder_and_holds_no_embedding(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "encoder")
    table, rare = complaints()
    fitted = classifier(folder).fit(table, rare)
    fitted.save(path := tmp_path / "model.skops")
    vectors = TextEncoder(str(folder)).embed(table["note"].dropna().unique())
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(archive.open(name)) for name in archive.namelist() if ".npy" in name]
    stored = np.array([one.ravel()[:32] for one in arrays if one.shape[:1] in ((32,), (33,))])
    assert np.abs(stored @ vectors.T / np.linalg.norm(stored, axis=1)[:, None]).max() < 0.9
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(RarefoldError, match="it is not here"):
        load_model(path)
    build_encoder(folder, seed=1)
    with pytest.raises(RarefoldError, match="differ from it"):
        load_model(path)
    moved.rename(tmp_path / "text_encoder")
    np.testing.assert_allclose(load_model(path).predict_proba(table), fitted.predict_proba(table))


def test_a_model_asks_the_hub_for_the_revision_of_its_training(tiny, tmp_path, monkeypatch):
    first = shutil.copytree(tiny, tmp_path / "abc123")
    hub = {None: first, "abc123": first}
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda _, revision, **__: hub[revision]
    )
    encoder = TextEncoder("someone/tiny")
    hub[None] = tmp_path
    encoder_files.downloaded.cache_clear()
    assert (encoder.revision, encoder.find()) == ("abc123", first)
    hub.clear()
    encoder_files.downloaded.cache_clear()
    with pytest.raises(RarefoldError, match="someone/tiny@abc123 is no folder, and could not be"):
        encoder.find()


def test_neither_pickled_weights_nor_an_encoders_own_code_are_loaded(tiny, tmp_path):
    pickled = shutil.copytree(tiny, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(RarefoldError, match="Pickled weights"):
        TextEncoder(str(pickled)).embed(["my bag"])
    coded = shutil.copytree(tiny, tmp_path / "coded")
    (coded / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "own.Own"}]
    (coded / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(RarefoldError, match="need no code of its own"):
        TextEncoder(str(coded)).embed(["my bag"])
    assert not (tmp_path / "ran").exists()


def test_an_encoder_that_would_read_nothing_is_not_fetched():
    table, rare = complaints(100)
    with pytest.warns(RarefoldWarning, match="train.text_encoder has no effect"):
        fitted = classifier("/no/such/folder").fit(table[["fare"]], rare)
    assert fitted.model_.steps.text_encoder is None


def test_init_names_the_default_only_where_the_extra_is_installed(monkeypatch):
    monkeypatch.delenv(encoder_files.CHOICE)
    assert encoder_files.for_new_project()[0] == DEFAULT
    monkeypatch.setattr(encoder_files, "find_spec", lambda name: None)
    name, line = encoder_files.for_new_project()
    assert name is None
    assert "`text` extra" in line


@pytest.mark.slow
def test_a_project_embeds_each_text_once_and_exports_its_encoder(
    tiny, tmp_path, embedded, monkeypatch
):
    table, rare = complaints()
    monkeypatch.setenv(encoder_files.CHOICE, "encoder")
    keys = {"train.folds": 2, "split.evaluation": "folds", **SMALL_BLEND}
    project = make_project(tmp_path, table.assign(label=rare), keys)
    shutil.copytree(tiny, project.root / "encoder")
    (project.root / "data").chmod(0o700)
    with training_in(project.root):
        run_stages(project)
    embeddings._recent_embedders.cache_clear()
    batch, is_rare = complaints(seed=2)
    batch.assign(label=is_rare).to_csv(project.root / "batch.csv", index=False)
    status, said = cli(project.root / "reports", "update", "../batch.csv", "--force")
    assert status == 0, said
    assert set(embedded.values()) == {1}
    assert {*table["note"].dropna(), *batch["note"].dropna()} <= set(embedded)

    cache = project.root / CACHE
    assert stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert subprocess.run(["git", "check-ignore", "-q", CACHE], cwd=project.root).returncode == 0
    before = cache.read_bytes()
    embeddings._recent_embedders.cache_clear()
    later = pd.concat([table.head(5), complaints(20, seed=3)[0]])
    later.to_csv(tmp_path / "later.csv", index=False)
    assert (
        cli(project.root, "predict", tmp_path / "later.csv", "--output", tmp_path / "a.csv")[0] == 0
    )
    assert set(embedded.values()) == {1}
    assert cache.read_bytes() == before
    Journal(project.journal).close()
    assert CACHE in cli(project.root, "journal", "forget", "7")[1]

    assert cli(project.root, "export", tmp_path / "out")[0] == 0
    shutil.rmtree(project.root)
    out = tmp_path / "out"
    assert (
        cli(out, "predict", "../later.csv", "--model", "model.skops", "--output", "../b.csv")[0]
        == 0
    )
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / f"{name}.csv") for name in "ab"))
    assert "sentence-transformers==" in (out / "requirements.txt").read_text()
    assert "text_encoder text_encoder" in (out / "Dockerfile").read_text()
    assert not list(out.rglob("*.db"))


@pytest.mark.skipif(not os.environ.get("CI"), reason="It downloads the default encoder.")
def test_the_default_encoder_knows_what_means_the_same():
    texts = ["my bag never arrived", "lost suitcase", "my seat never reclined", "lovely meal"]
    encoder = TextEncoder(DEFAULT)
    vectors = encoder.embed(texts)
    assert len(encoder.revision) == 40
    assert (vectors[[0, 2, 3]] @ vectors[1]).argmax() == 0
    theirs = library.SentenceTransformer(str(encoder.folder)).encode(texts)
    np.testing.assert_allclose(vectors, theirs, atol=1e-5)
