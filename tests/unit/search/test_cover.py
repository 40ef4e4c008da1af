import numpy as np
import pytest
from scipy.spatial.distance import cdist

from roosig.search.paths import cover


@pytest.mark.parametrize("seed", range(4))
def test_a_row_is_chosen_unless_an_earlier_choice_is_near(seed):
    rows, wanted = np.random.default_rng(seed).normal(0, 1 + seed, (300, 3)), []
    for index, distances in enumerate(cdist(rows, rows)):
        if np.all(distances[wanted] > 1):
            wanted.append(index)
    assert cover(rows, 1).tolist() == wanted
