"""Is there a hot hand? The share of successes after a streak is biased low, even for a coin.

Miller and Sanjurjo (2018, Econometrica 86(6)) showed why: a long run in a finite sequence uses up
successes, and each sequence counts once however many streaks it holds. So a player who shoots as
well after three hits as at other times is shooting better than chance would have them.
"""

import numpy as np

import posterity as po


def follows_streak(shots: np.ndarray, k: int) -> np.ndarray:
    """For each trial past the first k, whether the k before it were all successes."""
    return np.lib.stride_tricks.sliding_window_view(shots[..., :-1], k, axis=-1).all(axis=-1)


def share_after_streak(shots: np.ndarray, k: int) -> np.ndarray:
    """The share of successes after k successes, in each sequence that has such a trial."""
    shots = np.atleast_2d(shots).astype(bool)
    is_selected = follows_streak(shots, k)
    hits, tries = (is_selected & shots[:, k:]).sum(axis=1), is_selected.sum(axis=1)
    return hits[tries > 0] / tries[tries > 0]


def simulated_share(
    n: int, k: int, p: float, seed: int, count: int = 100_000
) -> tuple[float, float]:
    """The expected share for n independent trials, and its Monte Carlo error."""
    shares = share_after_streak(np.random.default_rng(seed).random((count, n)) < p, k)
    return shares.mean(), shares.std() / np.sqrt(len(shares))


def against_shuffles(shots: np.ndarray, k: int, seed: int, count: int = 20_000) -> dict[str, float]:
    """The right null: if trials are independent, every order of these same shots is as likely."""
    shuffled = np.random.default_rng(seed).permuted(np.tile(shots, (count, 1)), axis=1)
    (observed,), null = share_after_streak(shots, k), share_after_streak(shuffled, k)
    p_value = (1 + (null >= observed).sum()) / (1 + len(null))
    return {"observed": observed, "expected": null.mean(), "p_value": p_value}


def streaky_player(n: int, k: int, usual: float, hot: float, seed: int) -> np.ndarray:
    shots = np.zeros(n, dtype=bool)
    for index, luck in enumerate(np.random.default_rng(seed).random(n)):
        shots[index] = luck < (hot if index >= k and shots[index - k : index].all() else usual)
    return shots


def main() -> None:
    print("A fair coin's share of heads after k heads, averaged over sequences of n tosses:")
    for n, k in [(4, 1), (20, 3), (100, 3), (100, 5)]:
        share, error = simulated_share(n, k, 0.5, seed=1)
        print(f"  n = {n:3}, k = {k}: {share:.3f} ± {error:.3f}")

    shots = streaky_player(200, 3, usual=0.45, hot=0.65, seed=1)
    result = against_shuffles(shots, 3, seed=1)
    print(f"\nA simulated player who does get hot made {shots.sum()} of {len(shots)} shots.")
    print(f"After three hits the share was {result['observed']:.3f}.")
    print(f"The wrong null expects the overall share, {shots.mean():.3f}.")
    print(f"The right one, the same shots shuffled, expects {result['expected']:.3f}.")
    print(f"Shuffles do as well as the player with probability {result['p_value']:.3f}.")

    # A likelihood of the whole sequence has no such bias: each trial is one draw at its own rate.
    is_hot, later = follows_streak(shots, 3), shots[3:]
    arms = {"other": later[~is_hot], "after a streak": later[is_hot]}
    counts = {name: (outcomes.sum(), len(outcomes)) for name, outcomes in arms.items()}
    print(f"\n{po.proportions(counts)}")


if __name__ == "__main__":
    main()
