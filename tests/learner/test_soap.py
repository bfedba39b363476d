"""The optimisers against a slow plain SOAP in NumPy, and against torch's own AdamW."""

import numpy as np
import pytest
import torch

from learner.optimisers import AdamW
from learner.soap import FLOOR, RIDGE, StackedSoap, power_iteration


@pytest.fixture(autouse=True)
def one_thread():
    """As in a `Trainer`. Torch's other threads spin, which is slow on a busy machine."""
    torch.set_num_threads(1)


def plain_soap(matrix, gradients, rates, decay, ridge_share=0, sides=2):
    """Algorithms 3 and 4 of the paper in float64, with Adam's mean unrotated, as it is there."""
    first = gradients[0]
    covariances = [0.01 * first @ first.T, 0.01 * first.T @ first]
    bases = [np.linalg.eigh(covariance)[1][:, ::-1] for covariance in covariances]
    bases[sides:] = [np.eye(len(basis)) for basis in bases[sides:]]
    mean, square = np.zeros_like(matrix), np.zeros_like(matrix)
    for step in range(1, len(gradients)):
        gradient = gradients[step]
        for side, factor in enumerate((gradient, gradient.T)[:sides]):
            if step <= 20 or step % 4 == 0:
                kept = 0.99 if step <= 20 else 0.99**4
                covariances[side] = kept * covariances[side] + (1 - kept) * factor @ factor.T
            if step < 10 or step % 20 == 0:
                order = np.argsort(-np.diag(bases[side].T @ covariances[side] @ bases[side]))
                ridge = ridge_share * np.trace(covariances[side]) * np.eye(len(factor))
                bases[side] = np.linalg.qr((covariances[side] + ridge) @ bases[side][:, order])[0]
                square = square.take(order, axis=side)
        left, right = bases
        mean = 0.95 * mean + 0.05 * gradient
        square = 0.99 * square + 0.01 * (left.T @ gradient @ right) ** 2
        floored = square + FLOOR * square.mean()
        adam = (left.T @ mean @ right) / (1 - 0.95**step) / np.sqrt(floored / (1 - 0.99**step))
        matrix = matrix - rates[step] * (left @ adam @ right.T + decay * matrix)
    return matrix


@pytest.mark.parametrize("batched", [False, True])
def test_soap_moves_each_matrix_as_the_plain_version_does(batched):
    # Nearly square, or the first covariance would leave some of its eigenvectors to chance.
    rng, shapes, steps = np.random.default_rng(0), [(6, 6), (5, 4), (6, 6), (4, 5), (6, 6)], 65
    shapes += [(5, 30), (5, 30)]  # These are too long to have a right basis.
    starts = [rng.normal(size=shape) for shape in shapes]
    gradients = [rng.normal(size=(steps, *shape)) * rng.uniform(0.1, 3, shape) for shape in shapes]
    rates = rng.uniform(0, 0.02, steps)
    matrices = [torch.nn.Parameter(torch.tensor(start).float()) for start in starts]
    soap = StackedSoap(matrices, 0, 0.3, batched=batched, most_columns=6)
    for step in range(steps):
        for matrix, series in zip(matrices, gradients, strict=True):
            matrix.grad = torch.tensor(series[step]).float()
        soap.rate.fill_(rates[step])
        soap.step()
    for matrix, start, series in zip(matrices, starts, gradients, strict=True):
        expected = plain_soap(start, series, rates, 0.3, RIDGE * batched, 1 + (start.shape[1] <= 6))
        assert np.abs(expected - start).max() > 0.1
        np.testing.assert_allclose(matrix.detach(), expected, atol=1e-4)


def test_the_weights_of_inputs_that_are_always_zero_do_not_drift():
    torch.manual_seed(0)
    matrix, is_live = torch.nn.Parameter(torch.randn(32, 96) / 10), torch.rand(96) < 0.4
    start, soap = matrix.detach().clone(), StackedSoap([matrix], 0.01, 0)
    for _ in range(400):
        matrix.grad = (torch.randn(32, 96) + torch.randn(32, 1)) * is_live
        soap.step()
    moved = (matrix.detach() - start).abs()
    assert moved[:, ~is_live].max() < moved[:, is_live].mean() / 10


def test_moments_that_were_saved_in_a_right_basis_resume_without_one():
    gradients = np.random.default_rng(0).normal(size=(200, 4, 12)) * np.geomspace(0.1, 3, 12)
    matrix = torch.nn.Parameter(torch.zeros(4, 12))
    before, after = (StackedSoap([matrix], 0.01, 0, most_columns=most) for most in (12, 11))
    for gradient in gradients:
        matrix.grad = torch.tensor(gradient).float()
        before.step()
    after.restore(before.moments())
    (found,) = after.moments()
    rotated = found["left"].numpy().T @ gradients[1:]
    ages = np.arange(len(rotated))[::-1]
    mean, square = (
        np.tensordot((1 - b) * b**ages, rotated**n, 1) for n, b in [(1, 0.95), (2, 0.99)]
    )
    assert "right" not in found and found["step"] == len(rotated)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-4)
    # A variance cannot be turned exactly. Those of the columns span a factor of 900.
    np.testing.assert_allclose(found["square"].sum(0), square.sum(0), rtol=0.5, atol=0.05)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("scale", [0, 1e-18, 1, 1e12])
def test_a_basis_stays_orthonormal_and_converges_whatever_the_rank(batched, scale):
    torch.manual_seed(0)
    size, ranks = 96, torch.tensor([1, 2, 50, 95, 96])
    spectra = torch.logspace(0, -12, size) * (torch.arange(size) < ranks[:, None])
    vectors, bases = torch.linalg.qr(torch.randn(2, len(ranks), size, size)).Q
    factors = vectors * spectra[:, None].sqrt()
    covariances = scale * factors @ factors.mT
    for _ in range(30):
        bases = power_iteration(covariances, bases, batched)[0].float()
        assert (bases.mT @ bases - torch.eye(size)).abs().max() < 1e-5
    if scale:
        assert ((bases[..., 0] * vectors[..., 0]).sum(dim=1).abs() > 0.999).all()


def test_a_factorisation_that_fails_keeps_its_old_basis_and_spares_the_others():
    cancelled = torch.tensor([[1.0, 0], [0, 0]]).double()
    cancelled[1, 1] = -RIDGE / (1 + RIDGE)
    turn = torch.tensor([[0.8, -0.6], [0.6, 0.8]])
    covariances = torch.stack([cancelled, torch.diag(torch.tensor([100.0, 1])), torch.nan * turn])
    found, _ = power_iteration(covariances, turn.expand(3, 2, 2), True)
    torch.testing.assert_close(found.mT @ found, torch.eye(2).expand(3, 2, 2).double())
    assert found[1, 0, 0] > 0.999 and (found[2] == turn).all()


def test_adamw_is_torchs():
    torch.manual_seed(0)
    ours = [torch.randn(7, 3), torch.randn(5)]
    theirs = [part.clone() for part in ours]
    adamw, reference = AdamW(ours, 0, 0.3), torch.optim.AdamW(theirs, 0, (0.9, 0.99), 1e-8, 0.3)
    for rate in torch.rand(20).mul(0.1).tolist():
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn_like(one)
        adamw.rate.fill_(rate)
        reference.param_groups[0]["lr"] = rate
        adamw.step()
        reference.step()
    torch.testing.assert_close(ours, theirs)
