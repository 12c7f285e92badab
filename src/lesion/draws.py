"""Random numbers for sampling and splitting a user's items."""

import numpy as np


def draws(purpose: str, seed: int = 0) -> np.random.Generator:
    """A generator that no other `purpose` has, and that no plain seed gives.

    Items are often made or labelled with a small seed. A sample or a split from that same seed
    would follow their content.

    >>> bool(draws("folds").random() == draws("folds").random() != draws("order").random())
    True
    """
    return np.random.default_rng([*purpose.encode(), seed])
