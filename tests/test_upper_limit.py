"""CLs limits against exact sums, plain toys and the formulas, and as a run with files and shards."""

import json

import numpy as np
import pytest

import builders as b
import limit_truths as truths
import roosig
from truths import binned_bump_shapes

QUICK = {"seed": 1, "jobs": 1}
STRENGTHS = np.geomspace(1, 45, 700)


def six(result):
    return np.r_[result.limit, result.expected]


def known_background():
    return b.bump(60, 6, 20, fixed_yield=True, slope="c[-0.03]")


@pytest.mark.parametrize(("n", "background"), [(0, 0.0), (0, 14.0), (3, 1.3), (120, 6.0)])
def test_a_count_has_the_limits_of_the_exact_sums_whatever_range_is_stored(n, background):
    result = roosig.upper_limit(b.counting(n, background, mu="mu[0.1,0,0.5]"), toys=3000, **QUICK)
    truth = truths.counts_limits(lambda mu: [mu + background], [n], np.geomspace(2, n + 45, 200))
    assert six(result) == pytest.approx(truth, rel=0.003)
    assert n or result.limit == pytest.approx(-np.log(0.05), rel=1e-4)


def test_a_fitted_background_has_the_limits_of_the_exact_sums_with_a_tooth_of_cls():
    result = roosig.upper_limit(b.on_off(4, 5, 2.0), **QUICK)
    truth = truths.on_off_limits(4, 5, 2.0, np.geomspace(3, 11, 500))
    assert six(result) == pytest.approx(truth, rel=0.005)
    assert np.r_[result.limit_asymptotic, result.expected_asymptotic] == pytest.approx(
        truths.on_off_asymptotic(4, 5, 2.0), rel=0.001
    )


@pytest.mark.parametrize(("n", "off", "cl"), [(2, 60, 0.95), (70, 40, 0.9)])
def test_asymptotic_limits_follow_the_formulas_for_a_deficit_and_an_excess(n, off, cl):
    result = roosig.upper_limit(b.on_off(n, off, 3.0), cl=cl, method="asymptotic")
    assert six(result) == pytest.approx(truths.on_off_asymptotic(n, off, 3.0, cl), rel=0.001)
    assert result.limit_error == 0


def test_thinned_toys_of_many_counts_have_the_limits_of_the_exact_sums():
    result = roosig.upper_limit(b.on_off(190, 200, 1.0), precision=0.007, **QUICK)
    assert 0 < result.n_fitted < result.n_toys / 4
    truth = truths.on_off_limits(190, 200, 1.0, np.geomspace(15, 90, 16))
    assert six(result) == pytest.approx(truth, rel=0.03)
    assert result.limit_error < 0.007 * result.limit


def test_the_limit_lies_beyond_a_second_minimum_outside_the_stored_range():
    ws = b.counts_model(["30+3*mu*mu-18*mu", "4+0.2*mu"], [28, 4], ["mu[1,0,4]"])
    result = roosig.upper_limit(ws, toys=4000, **QUICK)
    values = np.linspace(0, 8, 400)
    truth = truths.counts_limits(lambda mu: [30 + 3 * mu**2 - 18 * mu, 4 + 0.2 * mu], [28, 4], values[250:], values)
    assert truth.min() > 6
    assert six(result) == pytest.approx(truth, rel=0.003)


def test_a_scan_that_shares_its_null_toys_agrees_with_plain_toys_at_each_point():
    ws, edges = known_background(), np.linspace(100, 160, 21)
    result = roosig.upper_limit(ws, {"m": [110, 128, 150]}, toys=6000, **QUICK)
    counts, rng = np.histogram(b.bump_events(60, 6), edges)[0], np.random.default_rng(1)
    background, signals = binned_bump_shapes(edges, [110, 128, 150])
    for point, signal in enumerate(signals):
        for curve, mu in ((0, result.limit[point]), (3, result.expected[point, 2])):
            cls = truths.plain_cls(signal, 60 * background, counts, mu, 30_000, rng)[curve]
            assert cls == pytest.approx(0.05, rel=0.2)


def test_the_scatter_between_independent_toys_is_the_reported_error():
    ws = b.bump(300, 10, 12)
    result = roosig.upper_limit(ws, toys=60_000, **QUICK)
    toys, parts = result.tables["toys"], []
    order = np.random.default_rng(0).permutation(len(toys))
    for rows in np.split(order, 40):
        (found,) = result.limits_of("toys", toys[rows], is_rough=True)
        parts.append((found.values, found.errors))
    values, errors = np.transpose(parts, (1, 0, 2))
    assert values.std(axis=0, ddof=1) / np.sqrt((errors**2).mean(axis=0)) == pytest.approx(1, abs=0.35)


def test_unbinned_data_without_events_exclude_three():
    ws = b.configure(b.add_data(b.bump_pdf(2, fixed_yield=True, slope="c[-0.03]"), {"x": []}))
    assert roosig.upper_limit(ws, toys=1000, **QUICK).limit == pytest.approx(-np.log(0.05), rel=0.005)


def test_prefit_limits_rest_on_the_stored_values_and_not_on_the_data():
    first, second = (roosig.upper_limit(b.on_off(n, 9, 3.0), prefit=True, method="asymptotic") for n in (0, 60))
    assert first.to_dict() == second.to_dict()
    assert first.to_dict()["limit"] is None
    assert first.expected == pytest.approx(truths.on_off_asymptotic(3, 9, 3.0)[1:], rel=0.001)


def test_a_limit_counts_from_the_null_value():
    result = roosig.upper_limit(b.counts_model(["2+mu"], [5]), null="mu=1", toys=2000, **QUICK)
    assert six(result) == pytest.approx(1 + truths.counts_limits(lambda mu: [mu + 3], [5], STRENGTHS[::4]), rel=0.003)


def test_a_band_beyond_a_physical_range_has_no_limit():
    result = roosig.upper_limit(b.counts_model(["10+10*sin(mu)"], [10], ["mu[0.1,0,1.5]"]), toys=2000, **QUICK)
    assert 10 * np.sin(result.limit) == pytest.approx(8.08, rel=0.003)
    assert result.to_dict()["expected"][3:] == [None, None]
    assert "have no limit" in repr(result)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ((["10+3*sin(mu)"], [10], ["mu[0.1,0,1.5]"]), {}, "cannot exclude any value of mu .* end of its range, 1.5"),
        ((["5+mu*k"], [5], ["mu[1,0,10]", "k[1,0,10]"]), {}, "cannot exclude any value of mu .* however large"),
        ((["5+a", "6+c"], [5, 6], ["a[1,0,9]", "c[1,0,9]"], "a,c"), {}, "has several: a, c"),
        ((["5+mu"], [5]), {"cl": 95}, "--cl is a confidence level"),
        ((["5+mu"], [5]), {"method": "asymptotic", "shard": "0/2"}, "need --method toys"),
    ],
)
def test_what_has_no_limit_is_refused_with_its_cause(model, options, message):
    with pytest.raises(roosig.InputError, match=message):
        roosig.upper_limit(b.counts_model(*model), **options)


def test_shards_merge_and_a_resumed_run_ends_as_one_run_does(tmp_path):
    model, given = roosig.load_model(known_background()), {"scan": {"m": [120, 130]}, **QUICK}
    whole = roosig.upper_limit(model, toys=1024, **given)
    for index in range(2):
        roosig.upper_limit(model, toys=1024, shard=(index, 2), output=tmp_path / f"{index}.root", **given)
    roosig.upper_limit(model, toys=512, output=tmp_path / "short.root", **given)
    resumed = roosig.upper_limit(model, toys=1024, output=tmp_path / "short.root", resume=True, **given)
    merged = roosig.merge([tmp_path / "0.root", tmp_path / "1.root"])
    for other in (merged, resumed, roosig.load_result(tmp_path / "short.root")):
        assert other.limits.values == pytest.approx(whole.limits.values, rel=1e-9)
    other_level = roosig.upper_limit(model, toys=256, cl=0.9, **given | {"seed": 2})
    with pytest.raises(roosig.InputError, match="cannot be merged"):
        roosig.merge([whole, other_level])


def test_the_command_gives_the_same_limits_on_workers(cli, tmp_path):
    path = b.saved(known_background(), tmp_path / "ws.root")
    printed = json.loads(
        cli("limit", path, "--scan", "m=120,130", "--toys", 800, "--seed", 1, "--jobs", 2, "--json").stdout
    )
    here = roosig.upper_limit(path, "m=120,130", toys=800, **QUICK)
    assert printed["points"] == {"m": [120, 130]}
    for name in ("limit", "limit_error", "expected"):
        assert np.array(printed[name]) == pytest.approx(getattr(here, name), rel=1e-6)


def test_a_point_without_signal_has_no_limit_and_spares_the_others():
    ws = b.counts_model(["3+mu*m"], [4], ["mu[1,0,9]", "m[1,0,9]"])
    ws.var("m").setConstant(True)
    result = roosig.upper_limit(ws, "m=0,1,2", toys=2000, **QUICK)
    truth = truths.counts_limits(lambda mu: [mu + 3], [4], STRENGTHS[::4])
    assert result.to_dict()["limit"][0] is None
    assert np.isposinf(result.limits.values[0]).all()
    assert result.limits.values[1:] == pytest.approx(np.array([truth, truth / 2]), rel=0.003)
    assert "at 1 of 3 points, and have no limit" in repr(result)


def test_toys_have_the_efficiency_that_an_excess_pulls_at_each_strength():
    ws = b.workspace(
        "Poisson::on(n[0,1000], expr::nu('40+mu*exp(0.25*t)', mu[1,0,9], t[0,-7,7]))",
        "PROD::model(on, Gaussian::aux(g[0,-20,20], t, 1))",
    )
    ws.var("g").setConstant(True)
    result = roosig.upper_limit(b.configure(b.add_data(ws, {"n": [62]}), globs="g"), toys=20_000, **QUICK)
    truth = truths.efficiency_limits(62, 40, 0.25, np.geomspace(6, 60, 14))
    assert result.limit == pytest.approx(truth[0], rel=0.015)
    assert result.expected == pytest.approx(truth[1:], rel=0.06)
    assert result.expected_asymptotic[0] < 0.75 * truth[1]


def test_toys_that_bracket_no_limit_say_so():
    result = roosig.upper_limit(b.counts_model(["30+mu", "20+3*mu"], [38, 21]), toys=1, **QUICK)
    assert not np.isfinite(result.limit)
    assert "do not bracket" in repr(result)
