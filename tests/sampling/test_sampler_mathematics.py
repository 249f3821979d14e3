import logging
import os
import random
import signal

import numpy as np
import pytest
import torch
from imblearn.over_sampling import SMOTE
from scipy.spatial.distance import cdist
from scipy.stats import kstest
from sklearn.decomposition import PCA, KernelPCA
from sklearn.manifold import Isomap, LocallyLinearEmbedding

import rarefold
from helpers import blobs
from rarefold.sampling import network

DEVICES = [
    "cpu",
    pytest.param(
        "gpu", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    ),
]


def new_rows(sampler, rare, common, count=2_000):
    X, y = np.vstack([common, rare]), np.repeat([0, 1], [len(common), len(rare)])
    return sampler.set_params(
        sampling_strategy={1: len(rare) + count}, random_state=0
    ).fit_resample(X, y)[0][len(X) :]


def test_pca_adds_beta_times_each_variance_and_nothing_off_the_subspace():
    rng = np.random.default_rng(0)
    rare, common = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 6)) + 5, rng.normal(size=(50, 6))
    reference = PCA(2).fit(rare)
    for beta in (0.25, 2.0):
        new = new_rows(rarefold.PCAOverSampler(n_components=2, beta=beta), rare, common, 30_000)
        np.testing.assert_allclose(
            reference.inverse_transform(reference.transform(new)), new, atol=1e-8
        )
        # Were beta a standard deviation, this would be beta squared.
        np.testing.assert_allclose(
            reference.transform(new).var(axis=0) / reference.explained_variance_,
            29 / 30 + beta,
            rtol=0.03,
        )
    assert np.abs(reference.inverse_transform(reference.transform(common)) - common).max() > 1


def arc(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(
    "learner",
    [
        None,
        KernelPCA(4, kernel="rbf", fit_inverse_transform=True, alpha=0.1),
        Isomap(n_components=1, n_neighbors=4),
        LocallyLinearEmbedding(n_components=1, n_neighbors=4),
    ],
    ids=["default", "kernel_pca with an inverse", "isomap", "lle"],
)
def test_manifold_points_lie_closer_to_a_curve_than_smotes(learner):
    rng = np.random.default_rng(0)
    rare, common = arc(np.linspace(0, 4.5, 20) + rng.normal(0, 0.04, 20)), rng.normal(size=(50, 2))
    ours, smote = (
        new_rows(one, rare, common) for one in (rarefold.ManifoldOverSampler(learner), SMOTE())
    )
    off_ours, off_smote = (np.abs(np.hypot(*rows.T) - 1).mean() for rows in (ours, smote))
    assert off_ours < 0.7 * off_smote
    # Copies of the real rows would lie on the curve too.
    assert np.median(cdist(ours, rare).min(axis=1)) > 0.02


def two_modes(rng, dense=150, sparse=30):
    return np.vstack([rng.normal(0, 1, (dense, 3)), rng.normal(20, 1, (sparse, 3))])


def test_the_mixture_finds_the_modes_and_can_fill_the_sparse_one_first():
    rng = np.random.default_rng(0)
    rare, common = two_modes(rng), rng.normal(10, 5, (400, 3))

    def between(rows):
        return (np.abs(rows[:, 0] - 10) < 5).mean()

    plain = new_rows(rarefold.GMMOverSampler(), rare, common, 180)
    assert between(plain) == 0
    assert between(new_rows(rarefold.GMMOverSampler(n_components=1), rare, common)) > 0.1
    assert (plain[:, 0] > 10).mean() == pytest.approx(1 / 6, abs=0.02)
    assert (
        new_rows(rarefold.GMMOverSampler(fill_sparse=True), rare, common, 100)[:, 0] > 10
    ).mean() > 0.9


def test_down_sampling_keeps_the_densest_rows_of_every_mode():
    rng = np.random.default_rng(0)
    X, y = np.vstack([two_modes(rng, 400, 40), rng.normal(10, 1, (44, 3))]), np.arange(484) >= 440
    rows, labels = rarefold.GMMUnderSampler(random_state=0).fit_resample(X, y)
    kept = rows[~labels]
    assert (kept[:, 0] > 10).sum() == 4
    assert kept[kept[:, 0] < 10].std() < 0.5 < X[:400].std()


def test_tangent_rows_move_along_the_majoritys_directions():
    rng = np.random.default_rng(0)
    common = np.outer(rng.normal(size=300), [1, 1]) + rng.normal(0, 0.001, (300, 2))
    rare, far = np.tile([[1.0, -1.0]], (5, 1)), [[9, 9], [-9, -9]]

    def correlation(**settings):
        return np.corrcoef(
            new_rows(
                rarefold.TangentOverSampler(doubt=0, **settings), rare, np.vstack([common, far])
            ).T
        )[0, 1]

    assert correlation(isotropic=0) > 0.95
    assert abs(correlation(borrowed=0)) < 0.2


def test_tangent_rows_do_not_learn_a_noise_columns_accidents():
    rng = np.random.default_rng(0)
    common, rare = rng.random((2_000, 40)), rng.random((12, 40))
    rare[:, 0] += 3

    def accident(doubt):
        new = new_rows(rarefold.TangentOverSampler(doubt=doubt), rare, common)
        assert new[:, 0].mean() > 3
        return np.abs(new[:, 1:].mean(axis=0) - 0.5).mean()

    assert accident(3) < 0.7 * accident(0)


@pytest.mark.parametrize("device", DEVICES)
def test_stacked_candidates_train_as_each_would_alone(device, request):
    # Tensor Cores keep three digits, and this compares four.
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    clean = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (20, 6)), dtype=torch.float32)
    hidden = np.array([3, 8])
    steps = np.array([30, 50])
    search = network.Search(hidden, steps, np.zeros(2), 0.01, 256, 0)
    start = network.StackedAutoencoders(hidden, clean.mean(dim=0), search.seed)
    trained, losses = network.train(clean, search, device)
    trained = [[weights.cpu().numpy() for weights in candidate] for candidate in trained]
    for one, units in enumerate(hidden):
        first = (
            start.encoder[one, :, :units],
            start.encoder_bias[one, 0, :units],
            start.decoder[one, :units],
            start.decoder_bias[one, 0],
        )
        alone = [weights.detach().clone().requires_grad_() for weights in first]
        adam = torch.optim.Adam(alone, 0.01)
        curve = dict(losses[:, [0, 1 + one]])
        for step in range(1, steps[one] + 1):
            adam.zero_grad()
            rebuilt = torch.tanh(clean @ alone[0] + alone[1]) @ alone[2] + alone[3]
            (loss := ((rebuilt - clean) ** 2).mean()).backward()
            if step in curve:
                assert curve[step] == pytest.approx(loss.item(), abs=1e-4)
            adam.step()
        for ours, theirs in zip(trained[one], alone, strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-4)
        assert np.abs(trained[one][0] - first[0].detach().numpy()).max() > 0.05


@pytest.mark.parametrize("device", DEVICES)
def test_the_autoencoder_returns_noisy_rows_to_the_manifold(device):
    rng = np.random.default_rng(0)
    rare, common = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 40)), rng.normal(size=(400, 40))
    plane, sampler = PCA(2).fit(rare), rarefold.AutoencoderOverSampler(accelerator=device)

    def distance(rows):
        return np.linalg.norm(plane.inverse_transform(plane.transform(rows)) - rows, axis=1).mean()

    pushed = rare + 0.6 * np.ptp(rare, axis=0) / 2 * rng.normal(size=rare.shape)
    assert distance(new := new_rows(sampler, rare, common)) < 0.25 * distance(pushed)
    assert new.std() > 0.7 * rare.std()
    assert sampler.searches_[0]["best"] == sampler.searches_[0]["held_out_error"].argmin()
    np.testing.assert_allclose(new_rows(sampler, rare, common), new, atol=1e-4)


def test_the_autoencoder_leaves_no_trace(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")

    def state():
        generators = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        settings = (
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
            logging.getLogger("lightning.pytorch").level,
        )
        return generators, handlers, settings, dict(os.environ)

    before = state()
    rarefold.AutoencoderOverSampler(steps=5).fit_resample(*blobs())
    assert state() == before
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_augmentation_is_uniform_noise_that_ignores_the_label():
    X, y = blobs(500, 500, 10)
    wide = rarefold.ManifoldAugmenter(0.9, random_state=0).fit_transform(X)
    assert wide.shape == (1_000, 19)
    np.testing.assert_array_equal(wide[:, :10], X)
    assert kstest(wide[:, 10:].ravel(), "uniform").pvalue > 0.01
    correlations = np.abs(np.corrcoef(wide.T, y)[-1, :-1])
    assert correlations[10:].max() < 0.11 < correlations[:10].min()
