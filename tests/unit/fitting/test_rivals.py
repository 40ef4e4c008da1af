"""Minima that a fit cannot see from where it has ended."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from scipy import stats

import pyhf_models as p
import roosig
from pyhf_models import modifier, sample
from roosig.running.conditions import computing
from roosig.sampling.for_ratio import RatioProposal
from roosig.sampling.selection import Selection
from roosig.search import minima_check
from roosig.search.scan import fit_scan
from truths import assert_p
from unit.support import likelihood_of

TOP, RARE, SYSTEMATICS, SHIFT = 20.0, 10.0, 25, 1.6
WIDTH = SHIFT * np.sqrt(SYSTEMATICS)


def clipped(count, pull):
    """Small systematics that together, but none alone, take a rare sample far below zero and back."""
    names, shifted = [f"s{k}" for k in range(SYSTEMATICS)], {"lo_data": [RARE - SHIFT], "hi_data": [RARE + SHIFT]}
    samples = [
        sample("top", [TOP]),
        sample("rare", [RARE], *(modifier("histosys", name, shifted) for name in names)),
        sample("signal", [10], modifier("normfactor", "mu")),
    ]
    measured = [{"name": name, "auxdata": [pull], "inits": [pull]} for name in names]
    return p.workspace({"SR": samples}, {"SR": [count]}, measured)


def q_of(count, measured):
    """For each measured size of the rare sample, before it is clipped. The signal can explain any excess."""
    sizes = np.linspace(0, 80, 801)[:, None]
    means = np.r_[TOP + np.maximum(measured, 0)[None], TOP + sizes + 0 * measured]
    pulls = np.r_[0 * measured[None], (sizes - measured) / WIDTH]
    q = (2 * (means - count - count * np.log(means / count)) + pulls**2).min(axis=0)
    return np.where(count > means[0], q, 0)


@pytest.mark.parametrize("count", [30, 45, 60])
def test_the_null_fit_raises_a_sample_that_is_clipped_at_its_start(count, monkeypatch):
    # Random restarts find this minimum too, but in a published likelihood they seldom do.
    monkeypatch.setattr(minima_check, "MOST_KEPT_RESTARTS", 0)
    result = roosig.local_significance(clipped(count, -0.5), method="asymptotic")
    assert result.q_obs == pytest.approx(q_of(count, np.array([RARE - 0.5 * SHIFT * SYSTEMATICS]))[0], abs=0.01)


def test_so_do_the_null_fits_of_toys():
    centre, level = RARE - 0.45 * SHIFT * SYSTEMATICS, 3.0
    measured = centre + WIDTH * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    truth = sum(stats.poisson.pmf(n, TOP) * np.mean(q_of(n, measured) >= level**2) for n in range(21, 70))
    result = roosig.local_significance(clipped(TOP, -0.45), z_local=level, precision=0.02, seed=1, jobs=1)
    assert_p(result, truth, within=0.07)


def test_selected_toys_give_the_true_p_in_one_run_and_in_shards():
    measured = RARE + WIDTH * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    truth = sum(stats.poisson.pmf(n, TOP + RARE) * np.mean(q_of(n, measured) >= 2.5**2) for n in range(21, 90))
    run = partial(roosig.local_significance, clipped(TOP + RARE, 0), z_local=2.5, toys=6144, seed=1, jobs=1)
    with patch.object(Selection, "kept", autospec=True, side_effect=Selection.kept) as kept:
        result = run()
    assert kept.call_count > 5
    assert_p(result, truth, within=0.08)
    assert roosig.merge(run(shard=(index, 2)) for index in range(2)).p_value == pytest.approx(result.p_value, rel=1e-9)


def folded(count, pull):
    """The same, with a one-sided systematic in a control region."""
    spec, both_up = clipped(count, pull), modifier("histosys", "jes", {"lo_data": [130], "hi_data": [130]})
    spec["channels"].append({"name": "CR", "samples": [sample("top", [100], both_up)]})
    spec["observations"].append({"name": "CR", "data": [125]})
    return spec


@pytest.mark.parametrize(("pull", "is_trapped"), [(-0.25, True), (0.5, False)])
def test_the_pilot_sees_whether_null_fits_end_beside_ridges(pull, is_trapped, monkeypatch):
    monkeypatch.setattr("roosig.fitting.fitter.MANY_FOLDS", 100)
    with computing():
        likelihood = likelihood_of(folded(TOP + max(RARE + pull * SHIFT * SYSTEMATICS, 0), pull))
        fitter = RatioProposal.of(fit_scan(likelihood, likelihood.observed_data), 1, seed=1).pilot.search.fitter
    assert fitter.folds
    assert fitter.is_easily_trapped == is_trapped


def test_toys_from_before_fits_crossed_kinks_are_not_pooled_with_later_ones():
    def pair(spec):
        new, old = (roosig.local_significance(spec, z_local=2, toys=50, seed=seed, jobs=1) for seed in (1, 2))
        identity = {key: value for key, value in old.identity.items() if key != "has_kinks"}
        return new, replace(old, identity=identity, versions={**old.versions, "roosig": "0.2.1"})

    with pytest.raises(roosig.InputError, match="missed minima"):
        roosig.merge(pair(folded(30, 0)))
    assert roosig.merge(pair(clipped(80, 1))).n_toys == 100


@pytest.mark.parametrize("side", [-1, 1])
def test_minima_across_a_fold_may_lie_far_closer_than_the_width_of_its_constraint(side):
    # The first bin wants |θ| = 0.15, and the measurement says which sign, against the start.
    rise = 7000.0
    both_up = modifier("histosys", "jes", {"lo_data": [100 + rise, 50], "hi_data": [100 + rise, 50]})
    samples = [sample("top", [100, 50], both_up), sample("signal", [0, 10], modifier("normfactor", "mu"))]
    start = {"name": "jes", "auxdata": [side], "inits": [-0.15 * side]}
    result = roosig.local_significance(p.workspace({"SR": samples}, {"SR": [391, 65]}, [start]), method="asymptotic")
    assert result.null_fit["jes"] == pytest.approx(0.15 * side, abs=0.002)
    assert result.q_obs == pytest.approx(2 * (65 * np.log(65 / 50) - 15), abs=2e-3)


def test_the_null_fit_revives_a_sample_that_two_systematics_have_switched_off(monkeypatch):
    monkeypatch.setattr(minima_check, "MOST_KEPT_RESTARTS", 0)
    fatal = [modifier("normsys", name, {"lo": 0.01, "hi": 1.5}) for name in ("jes", "jer")]
    samples = [sample("top", [5]), sample("rare", [20], *fatal), sample("signal", [5], modifier("normfactor", "mu"))]
    measured = [{"name": name, "auxdata": [-2.2], "inits": [-2.2]} for name in ("jes", "jer")]
    spec = p.workspace({"SR": samples}, {"SR": [17]}, measured)
    pulls = np.stack(np.meshgrid(*[np.linspace(-2.4, 0.4, 141)] * 2), -1).reshape(-1, 2)
    model = p.pyhf_model(spec, batch_size=len(pulls))[0]
    points = np.zeros((len(pulls), 3))
    points[:, [model.config.par_slice(name).start for name in ("jes", "jer")]] = pulls
    means = model.expected_actualdata(points)[:, 0]
    q = 2 * (means - 17 - 17 * np.log(means / 17)) + ((pulls + 2.2) ** 2).sum(axis=1)
    assert roosig.local_significance(spec, method="asymptotic").q_obs == pytest.approx(q.min(), abs=0.02)
