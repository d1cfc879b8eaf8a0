import numpy as np
import pytest

from tensormill.base.errors import ExecutionError
from tensormill.llm.sampling import RepetitionPenalty, Sampler


def probabilities(logits, temperature, top_k, top_p):
    """The textbook's way, by sorting."""
    order = np.argsort(-logits)[: top_k or None]
    shares = np.exp((logits[order] - logits.max()).astype("float64") / temperature)
    shares /= shares.sum()
    shares[shares.cumsum() - shares >= top_p] = 0
    expected = np.zeros(len(logits))
    expected[order] = shares / shares.sum()
    return expected


@pytest.mark.parametrize(
    "choice", [(1, 0, 1), (0.5, 0, 0.8), (2, 5, 1), (1.5, 9, 0.6), (1, 5000, 0.3), (3, 0, 1e-9)]
)
def test_draws_follow_the_distribution(choice):
    random, draws = np.random.default_rng(0), 2000
    logits = random.normal(-12, 1, 1100).astype("float32")
    logits[[0, 511, 512, 1023, 1024, 1099, *range(700, 710)]] = random.normal(0, 1, 16)
    logits[5:50] = -np.inf
    sample, given = Sampler(*choice, seed=1), logits.copy()
    counts = np.bincount([sample(given) for _ in range(draws)], minlength=len(logits))
    expected = draws * probabilities(logits, *choice)
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 4 * np.sqrt(expected) + 2).all()
    np.testing.assert_array_equal(given, logits)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("choice", [(0, 0, 1), (5, 1, 1), (1e-300, 0, 1), (1e-19, 3, 0.5)])
def test_the_limits_are_greedy(choice):
    assert Sampler(*choice, seed=None)(np.float32([1, 30, 29.99, -4])) == 1


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_logit_that_is_no_number_is_an_error(temperature, bad):
    with pytest.raises(ExecutionError, match="gave token 1 a logit of"):
        Sampler(temperature, 0, 1, None)(np.float32([1, bad, 2]))


def test_a_token_is_penalized_once_and_always_downwards():
    penalized, logits = RepetitionPenalty(2, [0, 1, 1]), np.float32([4, -4, 6, 8])
    assert penalized(logits, 1).tolist() == [2, -8, 6, 8]
    assert penalized(logits, 2).tolist() == penalized(logits, 0).tolist() == [2, -8, 3, 8]
