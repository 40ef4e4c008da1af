"""The local p at every point, the expected curve, parts of a scan, and what a result keeps for figures."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import builders as b
import roosig
import truths
from roosig.running import throwing

EDGES, MASSES = np.linspace(100, 160, 16), np.linspace(106, 154, 9)
COUNTS = np.array([4, 6, 5, 2, 3, 5, 8, 6, 1, 2, 1, 3, 1, 0, 2])
BACKGROUND, PEAKS = truths.binned_bump_shapes(EDGES, MASSES)


def few_events():
    ws = b.bump_pdf(40, slope="c[-0.03]", fixed_yield=True)
    return roosig.load_model(b.configure(b.add_histogram(ws, COUNTS)))


def plain_q(means, count, point):
    counts = np.random.default_rng(point).poisson(means, (count, len(means)))
    return truths.binned_scan_q(counts, 40 * BACKGROUND, PEAKS[[point]], [1.0])[:, 0]


def test_the_local_p_at_every_point_is_that_of_plain_toys():
    result = roosig.scan(few_events(), {"m": MASSES}, method="toys", precision=0.03, seed=1, jobs=1)
    scan = result.scan
    assert len(result.settings["shared"]) > 1 < len(result.tables)
    for point, q in enumerate(truths.binned_scan_q(COUNTS[None], 40 * BACKGROUND, PEAKS, np.ones(9))[0]):
        if q < 1e-9:
            assert (scan.p[point], scan.p_error[point]) == (1, 0)
            continue
        p, error = truths.share(plain_q(40 * BACKGROUND, int(min(1000 / scan.p[point], 3e5)), point) >= q - 2e-3)
        assert abs(scan.p[point] - p) < min(4 * np.hypot(error, scan.p_error[point]), 0.2 * p)
        assert scan.p_error[point] < 0.031 * scan.p[point]
    best = scan.q.argmax()
    assert (result.p_value, result.p_local) == (scan.p[best], scan.p[best])
    assert result.to_dict()["scan"]["p_error"] == scan.p_error.tolist()


def test_the_expected_curve():
    model, scan = few_events(), {"m": MASSES[[0, 8]]}
    means = 40 * BACKGROUND + 5 * PEAKS[[0, 8]]
    asimov = np.sqrt(2 * (means * np.log(means / (40 * BACKGROUND))).sum(axis=1) - 10)
    assert roosig.scan(model, scan, expected="mu=5").scan.z_expected == pytest.approx(asimov, rel=1e-3)
    medians = {point: np.median(plain_q(own, 20_000, point)) for own, point in zip(means, (0, 8), strict=True)}
    z = [stats.norm.isf(np.mean(plain_q(40 * BACKGROUND, 100_000, i) >= q - 2e-3)) for i, q in medians.items()]
    result = roosig.scan(model, scan, expected="mu=5", method="toys", precision=0.03, seed=1, jobs=1)
    assert result.scan.z_expected == pytest.approx(z, abs=0.12)
    assert result.to_dict()["scan"]["p_expected"] == pytest.approx(stats.norm.sf(result.scan.z_expected), rel=1e-9)
    with pytest.raises(roosig.InputError, match="leave out m"):
        roosig.scan(model, scan, expected="mu=5,m=106")


def test_shards_and_an_interrupted_scan_give_the_whole(tmp_path, monkeypatch):
    model, options = few_events(), {"scan": {"m": MASSES}, "method": "toys", "toys": 512, "seed": 2, "jobs": 1}
    whole = roosig.scan(model, **options)
    shards = [roosig.scan(model, shard=(index, 2), **options) for index in range(2)]
    assert roosig.merge(shards).to_dict() == whole.to_dict()

    close = throwing.ToyStream.close

    def interrupt(stream):
        close(stream)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(throwing.ToyStream, "close", interrupt)
        with pytest.raises(roosig.Interrupted) as stop:
            roosig.scan(model, output=tmp_path / "scan.root", **options)
    partial = roosig.load_result(stop.value.path)
    assert (partial.n_toys, partial.is_complete) == (512, False)
    assert np.isnan(partial.scan.p[whole.scan.q.argmax()])
    assert "not finished" in repr(partial)
    roosig.scan(model, output=tmp_path / "scan.root", **options)
    assert roosig.load_result(tmp_path / "scan.root").to_dict() == whole.to_dict()
    assert [path.name for path in tmp_path.iterdir()] == ["scan.root"]


def test_merging_pools_the_local_toys_once_each():
    model, options = few_events(), {"scan": {"m": MASSES}, "toys": 512, "jobs": 1}
    shards = [roosig.global_significance(model, seed=1, shard=(index, 2), **options) for index in range(2)]
    merged = roosig.merge(shards)
    assert (merged.p_local, len(merged.tables["local"])) == (shards[0].p_local, 512)
    other = roosig.global_significance(model, seed=2, **options)
    both = roosig.merge([merged, other])
    assert both.p_local == pytest.approx((merged.p_local + other.p_local) / 2, rel=1e-9)
    assert both.local_relative_error < 0.8 * merged.local_relative_error
    with pytest.raises(roosig.InputError, match=r"kind \(global and scan\)"):
        roosig.merge([other, replace(other, kind="scan")])


@pytest.mark.parametrize(("within", "part"), [("m=120:135", "m=120:135:16"), ({"m": (140, None)}, "m=140:150:11")])
def test_a_part_of_the_range_is_as_if_scanned_alone(within, part, tmp_path):
    model, options = roosig.load_model(b.bump()), {"method": "gp", "covariance": "linear", "seed": 1}
    roosig.global_significance(model, "m=110:150:41", output=tmp_path / "all.root", **options)
    alone = roosig.global_significance(model, part, **options)
    found = roosig.field_significance(tmp_path / "all.root", within=within, seed=2)
    assert (found.best_point, found.q_obs) == (alone.best_point, pytest.approx(alone.q_obs, abs=2e-3))
    assert found.p_value == pytest.approx(alone.p_value, rel=0.03)
    assert found.covariance.matrix == pytest.approx(alone.covariance.matrix, abs=1e-3)
    assert bool(found.spectra) == (found.best_point["m"] < 135)
    for wrong, message in (("m=10:20", "leaves no point"), ("mass=1:2", "no scanned parameter"), ("m=1", "--within")):
        with pytest.raises(roosig.InputError, match=message):
            roosig.field_significance(found, within=wrong)


@pytest.mark.parametrize("bins", [20, None])
def test_a_result_keeps_the_data_with_both_fits_and_the_titles(bins, tmp_path):
    ws = b.bump(300, 30, bins)
    ws["x"].SetTitle("m_{#gamma#gamma}")
    ws["x"].setUnit("GeV")
    roosig.scan(ws, "m=120,128", output=tmp_path / "scan.root")
    result = roosig.load_result(tmp_path / "scan.root")
    assert (result.label("x"), result.label("m")) == ("m_{#gamma#gamma} [GeV]", "m")
    (spectrum,) = result.spectra
    assert np.array_equal(spectrum.counts, np.histogram(b.bump_events(300, 30), spectrum.edges)[0])
    background = truths.binned_bump_shapes(spectrum.edges, [128], slope=result.null_fit["c"])[0]
    assert spectrum.null == pytest.approx(330 * background, rel=1e-3)
    assert spectrum.best.sum() == pytest.approx(330, rel=1e-3)
    assert spectrum.edges[(spectrum.best - spectrum.null).argmax()] == pytest.approx(127, abs=1.5)


def test_the_spectrum_of_a_count():
    (spectrum,) = roosig.local_significance(b.on_off(18, 9, 3), method="asymptotic").spectra
    assert [*spectrum.counts, *spectrum.null, *spectrum.best] == pytest.approx([18, 27 / 4, 18], rel=1e-3)
