"""Figures: what they show, against the result's own numbers and formulas, in Matplotlib and in ROOT."""

import itertools
import math
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import builders as b
import roosig
from builders import ROOT
from roosig import InputError, plots
from roosig.cli import figures
from roosig.io.histograms import histograms
from roosig.plots.looks import text
from roosig.results.parts import Scan, Spectrum
from roosig.results.views.catalogue import CHARTS
from roosig.stats.cls import Limits
from roosig.stats.grid import Grid

MASSES = {"m": "110:150:21"}


@pytest.fixture(scope="module")
def model(demo):
    return roosig.load_model(demo)


@pytest.fixture(scope="module")
def field(model):
    return roosig.global_significance(model, MASSES, method="gp", covariance="linear", seed=1)


@pytest.fixture(scope="module")
def limits(model):
    return roosig.upper_limit(model, scan={"m": "115:145:4"}, method="asymptotic")


def new_axes():
    return Figure(layout="constrained").add_subplot()


def chart(result, kind, panel=""):
    return CHARTS[kind](result)[panel]()


def marks(found, role):
    return [mark for mark in found.marks if mark.role == role]


def scan_of(base, columns, z):
    """A scan whose significance is a function of the points."""
    grid = Grid.of_points(columns)
    values = np.maximum(z(*grid.columns.values()), 0)
    best = {name: column[values.argmax()].item() for name, column in grid.columns.items()}
    scan = Scan(grid, values**2, values, {})
    log_p = stats.norm.logsf(values.max())
    return replace(base, scan=scan, q_obs=values.max() ** 2, log_p=log_p, best_point=best, covariance=None)


def limits_of(base, columns, limit):
    grid = Grid.of_points(columns)
    values = limit(*grid.columns.values())[:, None] * [1, 0.4, 0.6, 0.8, 1.2, 1.6]
    found = Limits(values, 0 * np.isnan(values))
    return replace(base, grid=grid, limits=found, asymptotic=found, cls_curves=base.cls_curves[:1] * grid.size)


def test_the_sigma_lines_of_independent_points(field):
    points = field.scan.grid.size
    independent = roosig.Covariance.from_matrix(np.eye(points), MASSES)
    curves = roosig.field_significance(independent, 5, seed=1).curves
    found = chart(replace(field, curves=curves), "scan")
    local, across = ({int(line.tag[0]): line.y for line in marks(found, role)} for role in ("local", "global"))
    assert local == pytest.approx({z: stats.norm.sf(z) for z in range(1, 6)}, rel=1e-9, abs=0)
    assert across == pytest.approx({z: 1 - stats.norm.cdf(z) ** (1 / points) for z in range(1, 5)}, rel=0.04, abs=0)


def test_observed_and_expected_curves(model, field):
    scan = roosig.scan(model, MASSES, expected="mu=1")
    ax = plots.local_p(scan, new_axes(), global_from=field)
    curves = [line.get_ydata() for line in ax.lines if len(line.get_ydata()) == 21]
    assert curves[1] == pytest.approx(stats.norm.sf(np.sqrt(scan.scan.q)), rel=1e-5, abs=0)
    assert curves[0] == pytest.approx(stats.norm.sf(scan.scan.z_expected), rel=1e-9, abs=0)
    # The background falls, so the same signal stands out more at a higher mass.
    assert curves[0][-1] < curves[0][0] / 10
    assert ax.get_xlabel() == "$m_{X}$ [GeV]"
    assert "Global significance" in [entry.get_text() for entry in ax.get_legend().get_texts()]
    for other, message in (
        (scan, "result of roosig global"),
        (scan_of(field, {"m": [110, 120]}, np.sqrt), "other signal points"),
        (scan_of(field, field.scan.grid.columns, np.log), "their q differ"),
    ):
        with pytest.raises(InputError, match=message):
            plots.local_p(scan, new_axes(), global_from=other)


@pytest.mark.parametrize("is_rectangle", [True, False])
def test_a_map_has_its_true_range_and_contours(field, is_rectangle):
    x, y = np.array([point for point in itertools.product(range(9), repeat=2) if is_rectangle or min(point) <= 2]).T
    result = scan_of(field, {"m": 100 + x, "width": 1 + y}, lambda m, width: (m - 100 + width - 1) / 3)
    ax = plots.significance_map(result, new_axes())
    assert (ax.get_xlim(), ax.get_ylim()) == ((100, 108), (1, 9))
    found = chart(result, "map")
    assert len(marks(found, "contour")) >= 3
    for line in marks(found, "contour"):
        assert (line.x + line.y - 101)[np.isfinite(line.x)] / 3 == pytest.approx(int(line.tag[0]))
    # The hull of an L holds a corner that no point has tested.
    row, column = np.searchsorted(found.cells.x_edges, 104.6) - 1, np.searchsorted(found.cells.y_edges, 5.6) - 1
    assert np.isnan(found.cells.values[row, column]) != is_rectangle


def test_a_figure_says_where_it_takes_a_maximum(field):
    columns = Grid.of({"m": [1, 2, 3], "width": [1, 2], "spin": [0, 2]}).columns
    result = scan_of(field, columns, lambda m, width, spin: m - width + spin)
    assert chart(result, "scan").caption[-1] == "Largest significance over width, spin"
    assert marks(chart(result, "scan"), "observed")[0].y == pytest.approx(stats.norm.sf([2, 3, 4]))
    assert chart(result, "map").caption[-1] == "Largest significance over spin"
    assert chart(result, "map").cells.values == pytest.approx(np.array([[2, 1], [3, 2], [4, 3]]))
    assert "Largest" not in "".join(chart(field, "scan").caption)


def test_labelled_models_are_not_joined(field):
    result = scan_of(field, {"model": ["b", "a", "c"], "m": [1, 2, 3]}, lambda _, m: m)
    found = chart(result, "scan")
    (line,) = marks(found, "observed")
    assert (found.x.names, plots.available(result)[:2]) == (("a", "b", "c"), ["scan", "fit"])
    assert line.y[::3] == pytest.approx(stats.norm.sf([2, 1, 3]))
    assert np.isnan(line.x[2::3]).all()


def test_data_fits_and_residuals(field):
    arrays = np.array([[0.0, 4, 100], [2, 4, 81], [2, 4, 100]])
    result = replace(field, spectra=(Spectrum("main", "x", np.array([0.0, 1, 3, 7]), *arrays, True),))
    found = chart(result, "fit", "main")
    (data,), (residuals,) = marks(found, "data"), marks(found.below, "data")
    assert (found.y.label, data.y.tolist()) == ("Events / GeV", [0, 2, 25])
    assert stats.poisson.cdf(arrays[0], data.high * [1, 2, 4]) == pytest.approx(stats.norm.sf(1))
    assert residuals.y == pytest.approx([-2, 0, math.sqrt(2 * (100 * math.log(100 / 81) - 19))])
    assert len(plots.fit(result, new_axes()).figure.axes) == 2


def test_panels_are_chosen_by_name(limits, tmp_path):
    with pytest.raises(InputError, match=r"panel=.*'m=115', 'm=125'"):
        plots.cls_curve(limits)
    with pytest.raises(InputError, match="Nearest: m=1"):
        plots.save(limits, tmp_path / "a.png", "cls", panels="m=126")
    (curve,) = marks(chart(limits, "cls", "m=125"), "observed")
    assert np.interp(limits.limit[1], curve.x, curve.y) == pytest.approx(0.05, rel=0.05)


def test_exclusion_contours(limits):
    x, y = np.random.default_rng(1).uniform(size=(2, 60))
    result = limits_of(limits, {"m": x, "width": y}, lambda m, width: np.exp(2 * (m - width)))
    found = chart(result, "exclusion")
    for role, factors in (("observed", [1]), ("median", [0.8]), ("edge", [0.6, 1.2])):
        for line, factor in zip(marks(found, role), factors, strict=True):
            assert (line.x - line.y)[np.isfinite(line.x)] == pytest.approx(-math.log(factor) / 2, abs=1e-9)
    assert f"excluded at {np.sum(x < y)} of 60 points" in found.caption[-1]
    blind = chart(replace(result, prefit=True), "exclusion")
    assert (marks(blind, "observed"), "expected" in blind.cells.axis.label) == ([], True)


def test_a_legend_hides_no_curve(field, limits):
    for ax in (plots.local_p(field, new_axes()), plots.limit(limits, new_axes()), plots.fit(field, new_axes())):
        ax.figure.draw_without_rendering()
        box = ax.get_legend().get_window_extent()
        paths = [each.get_transform().transform_path(each.get_path()) for each in ax.lines]
        assert paths
        assert not any(path.intersects_bbox(box, filled=False) for path in paths)


@pytest.mark.parametrize("seed", range(30))
def test_any_points_give_charts_and_histograms(field, limits, seed):
    rng = np.random.default_rng(seed)
    choices = [np.arange(4.0), 10.0 ** np.arange(4), np.array(["a", "b$", "#c_{"]), np.ones(1), rng.normal(size=50)]
    columns = [rng.choice(choices[kind], rng.integers(1, 30)) for kind in rng.integers(5, size=rng.integers(1, 4))]
    points = sorted(set(zip(*columns, strict=False)))
    columns = dict(zip(("m", "q", "a b"), map(np.array, zip(*points, strict=True)), strict=False))
    sizes = rng.choice([0, 0.5, 3, 60], len(points))
    bounds = rng.choice([np.nan, np.inf, 0.01, 0.9, 40], len(points))
    for result in (scan_of(field, columns, lambda *_: sizes), limits_of(limits, columns, lambda *_: bounds)):
        names = [name for name, _ in histograms(result)]
        for kind in ("scan", "map", "limit", "exclusion"):
            for panel in list(CHARTS[kind](result))[:1]:
                found = chart(result, kind, panel)
                assert found.x.low < found.x.high < np.inf
                assert found.y.low < found.y.high < np.inf
                assert any(name.startswith(f"figures/{kind}") for name in names)


def test_root_draws_the_same_limits(limits, tmp_path):
    limits.save(path := tmp_path / "limits.root")
    file = ROOT.TFile(str(path))
    frame = file.Get("figures/limit")
    graphs = {graph.GetTitle(): list(graph.GetY()) for graph in frame.GetListOfFunctions()}
    assert graphs["Observed"] == pytest.approx(limits.limit)
    assert graphs["Expected #pm2#sigma"] == pytest.approx([*limits.expected[:, 0], *limits.expected[::-1, 4]])
    assert all(graph.TestBit(ROOT.TGraph.kClipFrame) for graph in frame.GetListOfFunctions())
    assert frame.GetXaxis().GetTitle() == "m_{X} [GeV]"
    assert not frame.GetYaxis().TestBit(ROOT.TAxis.kTickPlus)
    file.Close()


def test_root_reads_the_error_bars(tmp_path):
    roosig.local_significance(b.counting(3), method="asymptotic", output=tmp_path / "count.root")
    file = ROOT.TFile(str(tmp_path / "count.root"))
    data = file.Get("figures/fit").GetListOfFunctions().FindObject("Data")
    assert (data.GetPointY(0), data.GetErrorYlow(0), data.GetErrorYhigh(0)) == pytest.approx(
        (3, 1.633, 2.918), rel=1e-3
    )
    file.Close()


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("m_{#gamma#gamma} [GeV]", r"$m_{\gamma \gamma }$ [GeV]"),
        ("#it{p}-value of n_signal", r"$\mathit {p}$-value of n_signal"),
        ("#nosuch{x} cost $5 #1 a_{", r"#nosuch{x} cost \$5 #1 a_{"),
    ],
)
def test_titles_become_formulas_or_stay_text(markup, expected):
    assert text(markup) == expected


@pytest.mark.parametrize("style", ["ATLAS", "cms", "LHCb", "ALICE", "DUNE", None])
def test_styles_label_the_figure_and_leave_no_trace(limits, tmp_path, style):
    before = dict(matplotlib.rcParams)
    plots.save(limits, path := tmp_path / "a.svg", "limit", style=style, label="Internal", lumi=140)
    drawn = path.read_text()
    assert all(words in drawn for words in ((style or "").upper().replace("LHCB", "LHCb"), "Internal", "140 fb"))
    assert "TeV" not in drawn
    assert dict(matplotlib.rcParams) == before


def test_bad_options(field, tmp_path):
    for options, message in (
        ({"style": "Belle"}, "ATLAS, CMS"),
        ({"lumi": -1}, "above 0"),
        ({"kinds": "limit"}, "no 'limit' plot, only: scan"),
        ({"kinds": "p", "global_from": field}, "'scan' plot"),
    ):
        with pytest.raises(InputError, match=message):
            plots.save(field, tmp_path / "a.png", **options)
    assert not list(tmp_path.iterdir())
    assert set(figures.KINDS) == set(plots.KINDS) > set(CHARTS)


def test_a_figure_that_fails_does_not_cost_the_result(field, tmp_path):
    broken = replace(field, spectra=(replace(field.spectra[0], edges=np.zeros(1)),))
    with pytest.warns(UserWarning, match="lacks figures/fit"):
        broken.save(tmp_path / "a.root")
    assert roosig.load_result(tmp_path / "a.root").p_value == field.p_value
