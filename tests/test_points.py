"""Lists of signal points: from a file, from Python, or from the names of a series."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import builders as b
import roosig
from roosig.inference.points import signal_points
from roosig.model.point_table import read_points
from truths import assert_p

PLAIN = "model,m\nZ prime,125.5\nwide,1250\n"


def rows(points):
    return [tuple(points[index].values()) for index in range(len(points))]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", "\t").strip(),
        "sep=;\nmodel;m\nZ prime;125,5\nwide;1250\n;\n",
        '# masses in GeV\n\n,"model", "m",\n,"Z prime", 125.5,\n,wide, 1.25E3 ,\n',
    ],
)
def test_a_csv_as_people_save_it(tmp_path, text):
    (path := tmp_path / "points.csv").write_bytes(text.encode())
    assert {name: own.tolist() for name, own in read_points(path).items()} == {
        "model": ["Z prime", "wide"],
        "m": [125.5, 1250],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m,w\n1,2\n3,4\n1.0,2e0\n", "line 4 .* repeats the point m=1, w=2 of line 2"),
        ("m,w\n1,2\n3\n", r"line 3 .* has 1 value\(s\)"),
        ("m,w\n1,2\n,4\n", "line 3 .* no value for m"),
        ("m\n1\n#DIV/0!\n", "line 3 .* '#DIV/0!' for m"),
        ("m;w\n1;2\n1,250;3\n", "line 3 .* '1,250' for m"),
        ("name,m\nlight,115\nheavy,150\nTotal,265\n", r"line 4 .* is a summary \('Total'\)"),
        ("1,2\n3,4\n", "must begin with a name for each column"),
        ("m,m\n1,2\n", "names a column twice"),
        ("m\n", "has no points"),
        ("", "is empty"),
        pytest.param("m\n" + "1\n" * 40_001, "the limit is 40,000", id="long"),
    ],
)
def test_a_bad_csv_is_refused_with_its_line(tmp_path, text, message):
    (path := tmp_path / "points.csv").write_text(text)
    with pytest.raises(roosig.InputError, match=message):
        read_points(path)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, unique=True))
def test_a_list_keeps_its_points_and_is_a_rectangle_if_it_fills_one(listed):
    points = signal_points("unread.root", points=[{"a": a, "b": b} for a, b in listed])
    assert rows(points) == sorted(listed) == [listed[place] for place in points.places]
    assert points.grid.is_rectangle == (len(listed) == len({a for a, _ in listed}) * len({b for _, b in listed}))


@pytest.fixture
def folder(tmp_path):
    for name in ("Z_prime_100", "Z_prime_200", "2HDM_200", "2HDM_300p5", "2HDM_old"):
        (tmp_path / f"ws_{name}.root").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [("2HDM", 200), ("2HDM", 300.5), ("Z_prime", 100), ("Z_prime", 200)]),
        ({"scan": "m=150:250"}, [("2HDM", 200), ("Z_prime", 200)]),
        ({"scan": ["m=100,200", "model=2HDM"]}, [(200, "2HDM")]),
        ({"scan": "w=1,2", "set": "model=2HDM,m=200"}, [(1,), (2,)]),
        ({"set": "model=Z_prime"}, [(100,), (200,)]),
        ({"points": {"model": ["2HDM"], "w": [3]}}, [("2HDM", 200, 3), ("2HDM", 300.5, 3)]),
        ({"points": {"m": [100, 200]}, "scan": "m=100"}, [("Z_prime", 100)]),
    ],
)
def test_a_series_has_its_own_points_which_can_be_narrowed(folder, arguments, expected):
    assert rows(signal_points(str(folder / "ws_{model}_{m}.root"), **arguments)) == expected


def test_a_pattern_as_people_write_it(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    for pattern in (f"{folder}//ws_2HDM_{{m}}.root", "~/ws_2HDM_{m:.0f}.root", "~/./ws_2HDM_{m:04d}.root"):
        assert signal_points(pattern)[1] == {"m": 300.5}


def test_text_that_was_meant_to_choose_points_is_refused(folder):
    pattern = str(folder / "ws_{model}_{m}.root")
    with pytest.raises(roosig.InputError, match=r"column Model .* the model calls model"):
        signal_points(pattern, points={"Model": ["2HDM"], "m": [200]})
    with pytest.raises(roosig.InputError, match="has only text"):
        signal_points(pattern, points={"model m": ["2HDM 200"]})
    assert rows(signal_points(pattern, points={"name": ["a"], "m": [100]})) == [("Z_prime", 100, "a")]


def test_what_a_series_leaves_out_is_said(folder):
    pattern = str(folder / "ws_{model}_{m}.root")
    assert "ws_2HDM_old.root" in signal_points(pattern).notes[0]
    assert "lacks 1 of the scan's 2" in signal_points(pattern, ["m=100,200", "model=2HDM"]).notes[0]
    assert len(signal_points(pattern.replace("{m}", "{m:s}"))) == 5
    with pytest.raises(roosig.InputError, match="no workspace for model=2HDM, m=100"):
        signal_points(pattern, points={"model": ["2HDM", "2HDM"], "m": [100, 200]})
    with pytest.raises(roosig.InputError, match=r"no workspace for model=W\. It has: 2HDM, Z_prime"):
        signal_points(pattern, "model=W")


def test_labelled_models_share_one_look_elsewhere_effect(tmp_path):
    background, counts = np.array([20.0, 30.0, 25.0]), np.array([22, 47, 20])

    def model(signal):
        return b.histfactory({"ch": {"data": counts, "signal": signal, "background": background}})

    def q(n):
        return 2 * (n * np.log(np.maximum(n, background) / background) - np.maximum(n - background, 0))

    n = np.arange(100)[:, None]
    truth = 1 - np.prod(np.sum(scipy.stats.poisson.pmf(n, background) * (q(n) < q(counts).max()), axis=0))
    models = dict(zip(("low", "middle", "high"), map(model, 5 * np.eye(3)), strict=True))
    result = roosig.global_significance(models, precision=0.03, seed=2, jobs=1, output=tmp_path / "out.root")
    assert_p(result, truth)
    stored = roosig.load_result(tmp_path / "out.root")
    assert stored.best_point == {"model": "middle"}
    assert stored.scan.grid.columns["model"].tolist() == ["high", "low", "middle"]


@pytest.fixture(scope="module")
def bump():
    counts = np.histogram(b.bump_events(3000, 90, 3), 30, (100, 160))[0]
    return roosig.load_model(b.configure(b.add_histogram(b.bump_pdf(3000, 3, "c[-0.03]"), counts)))


def test_a_field_on_a_list_has_no_crossings_and_takes_a_matrix_in_the_order_given(bump):
    masses = [140, 120, 128]
    points = {"name": ["a", "c", "b"], "m": masses}
    listed, line = (
        roosig.global_significance(bump, method="gp", seed=1, points=own) for own in (points, {"m": masses})
    )
    assert_p(listed, line.p_value, line.p_error)
    assert (listed.crossings, listed.grid_loss) == ({}, None)
    assert line.crossings
    matrix = [[1, 0.1, 0.2], [0.1, 1, 0.3], [0.2, 0.3, 1]]
    own = roosig.global_significance(bump, method="gp", points=points, covariance=matrix).covariance
    assert own.matrix[0] == pytest.approx([1, 0.2, 0.1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": {"name": ["a", "b"], "m": [120, 130]}, "method": "gross-vitells"}, "fill a rectangle"),
        ({"points": {"name": ["a", "b"], "m": [120, 120]}}, "are the same point: name holds text"),
        ({"points": {"m": ["120 GeV"], "c": [-0.03]}}, "m is a parameter, and '120 GeV' is not a finite number"),
        ({"points": {"m c": ["120 -0.03"]}}, "has only text"),
        ({"points": {"mass": [120, 130]}}, "no parameter 'mass'"),
        ({"points": {"m": [120]}, "scan": "m=130"}, "in both --scan and --points"),
        ({"scan": "m=120,130", "set": "model=A"}, "the model has no such labels"),
    ],
)
def test_points_that_the_model_cannot_take_are_refused(bump, arguments, message):
    with pytest.raises(roosig.InputError, match=message):
        roosig.global_significance(bump, **arguments)


def test_a_label_in_roots_notation_is_no_comment(tmp_path):
    (path := tmp_path / "points.csv").write_text("# gluinos\nmodel,m\n#tilde{g},500\nsquark,600\n")
    assert read_points(path)["model"].tolist() == ["#tilde{g}", "squark"]
