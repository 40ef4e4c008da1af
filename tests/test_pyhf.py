"""pyhf JSON and patchsets, against pyhf itself."""

import pickle

import jsonpatch
import numpy as np
import pytest

import pyhf_models as p
import roosig
from pyhf_models import modifier, sample
from roosig.cli.commands import commands
from truths import assert_p

MU = modifier("normfactor", "mu")


def q_of(source, **options):
    return roosig.local_significance(roosig.load_model(source, **options), method="asymptotic").q_obs


def counting(*modifiers, background=(50.0, 30.0), observed=(68, 41), parameters=(), signal=True):
    samples = [sample("background", background, *modifiers)] + [sample("signal", [10, 8], MU)] * signal
    return p.workspace({"SR": samples}, {"SR": observed}, parameters)


def applied(background, patches):
    return [jsonpatch.apply_patch(background, own["patch"]) for own in patches["patches"]]


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model_has_pyhfs_q(seed):
    spec = p.random_workspace(seed)
    assert q_of(spec) == pytest.approx(p.pyhf_q(spec), abs=0.002)


@pytest.mark.parametrize("seed", range(2))
def test_each_point_of_a_random_patchset_has_pyhfs_q(seed, tmp_path):
    background, bins = p.random_background(rng := np.random.default_rng(seed))
    signals = {
        point: {name: p.random_signal(rng, f"signal {point}", name, bins[name]) for name in channels}
        for point, channels in {(100, 0): "AB", (100, 50): "A", (200, 0): "AB", (300, 50): "B"}.items()
    }
    patches = p.patchset(background, signals)
    # One patch also changes a background, and another has a fixed cross section of its own.
    patches["patches"][1]["patch"].append({"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 45.0})
    signals[200, 0]["A"]["modifiers"].append(modifier("normfactor", "k"))
    signals[300, 50]["B"]["modifiers"].append(modifier("normfactor", "xs"))
    fixed = {"name": "xs", "fixed": True, "inits": [0.5]}
    patches["patches"][3]["patch"].append({"op": "add", "path": "/measurements/0/config/parameters/-", "value": fixed})
    model = roosig.load_model(background, patchset=p.saved(patches, tmp_path / "patchset.json"))
    scan = roosig.scan(model).scan
    assert scan.grid.columns["m1"].tolist() == [100, 100, 200, 300]
    assert scan.q == pytest.approx(list(map(p.pyhf_q, applied(background, patches))), abs=0.002)


def test_a_sample_is_clipped_only_under_a_histosys():
    wide = modifier("histosys", "wide", {"lo_data": [6.0, 1.0], "hi_data": [-2.0, 5.0]})
    spec = counting(observed=(35, 85))
    spec["channels"][0]["samples"].append(sample("rare", [2, 3], wide))
    spec["channels"][0]["samples"][1]["data"] = [0, 8]
    assert abs(p.pyhf_q(spec) - p.pyhf_q(spec, clip_sample_data=None)) > 0.1
    assert q_of(spec) == pytest.approx(p.pyhf_q(spec), abs=0.002)
    spec["channels"][0]["samples"][2] = sample("interference", [0, -5])
    assert q_of(spec) == pytest.approx(2 * (85 * np.log(85 / 25) - 60), abs=0.002)


def test_a_staterror_can_span_channels_and_parameters_keep_pyhfs_names():
    def stat(*errors):
        return modifier("staterror", "mc, stat: all", list(errors))

    channels = {"z;1": [sample("b", [50, 30], stat(5, 2)), sample("s", [10, 8], MU, stat(1, 3))]}
    channels["a/b"] = [sample("b", [20], stat(4), modifier("normsys", "patch", {"lo": 0.9, "hi": 1.2}))]
    channels["a/b"].append(sample("s", [5], MU, stat(0.5)))
    spec = p.workspace(channels, {"z;1": [68, 41], "a/b": [31]}, [{"name": "mc, stat: all", "auxdata": [1.2, 1, 0.9]}])
    result = roosig.local_significance(spec, method="asymptotic")
    assert result.q_obs == pytest.approx(p.pyhf_q(spec), abs=0.002)
    assert set(result.null_fit) == set(p.pyhf_model(spec)[0].config.par_names)


def test_channels_stay_apart_whose_names_roofit_would_write_alike():
    channels = {"a;b": [sample("b", [50]), sample("s", [10], MU)], "a,b": [sample("b", [30]), sample("s", [8], MU)]}
    assert q_of(p.workspace(channels, {"a;b": [68], "a,b": [41]})) == pytest.approx(q_of(counting()), abs=0.002)


def test_the_choice_of_measurement():
    spec = counting(modifier("normsys", "scale", {"lo": 0.8, "hi": 1.2}))
    fixed = {"poi": "mu", "parameters": [{"name": "scale", "fixed": True}]}
    spec["measurements"].append({"name": "stat only", "config": fixed})
    first = roosig.local_significance(spec, method="asymptotic")
    assert first.q_obs == pytest.approx(p.pyhf_q(spec), abs=0.002)
    assert "Chose the first measurement, first" in first.notes[0]
    assert q_of(spec, measurement="stat only") == pytest.approx(p.pyhf_q(counting()), abs=0.002)


@pytest.mark.parametrize("observations", [{}, {"observations": [{"name": "CR", "data": [1]}]}])
def test_a_blind_workspace_gives_only_prefit_results(observations):
    model = roosig.load_model({key: own for key, own in counting().items() if key != "observations"} | observations)
    asimov = 2 * (60 * np.log(60 / 50) - 10 + 38 * np.log(38 / 30) - 8)
    result = roosig.expected_significance(model, signal="mu=1", prefit=True, method="asymptotic")
    assert result.z == pytest.approx(np.sqrt(asimov), rel=1e-3)
    with pytest.raises(roosig.InputError, match="no observations for SR"):
        roosig.local_significance(model)


def two_counts():
    """Two known backgrounds, whose MC statistics include each patch's signal."""

    def part(name, channel, size, error, *more):
        return sample(name, [size], modifier("staterror", f"stat_{channel}", [error]), *more)

    background = p.workspace({name: [part("b", name, 40, 2)] for name in "AB"}, {"A": [58], "B": [45]})
    signals = {
        (name, mass): {channel: part("s", channel, 10, error, MU, modifier("shapesys", "own", [error / 4]))}
        for name, mass, channel, error in [("Z'", 1, "A", 7.0), ("Z'", 2, "B", 5.0), ("graviton", 1, "A", 1.0)]
    }
    patches = p.patchset(background, signals, ("model", "m"))
    for place, patch in enumerate(patches["patches"]):
        patch["metadata"]["name"] = f"patch_{place}"
    return background, patches


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pyhf")
    return [p.saved(own, folder / name) for own, name in zip(two_counts(), ("bkg.json", "set.json"), strict=True)]


def count_q(n, measured, sigma):
    """q0 of a count of mean gamma * (40 + signal), with a Gaussian measurement of gamma."""
    half = (measured - 40 * sigma**2) / 2
    gamma = half + np.sqrt(half**2 + n * sigma**2)
    return (2 * (n * np.log(n / (40 * gamma)) - n + 40 * gamma) + ((gamma - measured) / sigma) ** 2) * (
        n > 40 * measured
    )


def test_toys_of_a_patchset_share_each_quantile(files):
    rng, sigmas = np.random.default_rng(1), np.hypot(2, [7, 5, 1]) / 50
    counts, quantiles = rng.poisson(40, (1_000_000, 2))[:, [0, 1, 0]], rng.normal(size=(1_000_000, 2))[:, [0, 1, 0]]
    observed = count_q(np.array([58, 45, 58]), 1, sigmas)
    truth = np.mean(count_q(counts, 1 + sigmas * quantiles, sigmas).max(axis=1) >= observed.max())
    model = roosig.load_model(files[0], patchset=files[1])
    result = roosig.global_significance(model, ensemble="nominal", precision=0.03, seed=1, jobs=1)
    assert result.scan.q == pytest.approx(observed, abs=0.002)
    assert result.best_point == {"model": "graviton", "m": 1}
    assert_p(result, truth, np.sqrt(truth / len(counts)))


def test_one_patch_by_name_by_values_or_as_a_file_and_a_series_of_patched_files(files, tmp_path):
    background, patches = two_counts()
    model = roosig.load_model(files[0], patchset=files[1])
    by_values = roosig.local_significance(model, set="model=Z',m=2", method="asymptotic").q_obs
    single = p.saved(patches["patches"][1]["patch"], tmp_path / "patch.json")
    found = by_values, q_of(files[0], patchset=files[1], patch="patch_1"), q_of(files[0], patch=single)
    assert found == pytest.approx([count_q(45, 1, np.hypot(2, 5) / 50)] * 3, abs=0.002)
    for spec, name in zip(applied(background, patches), ("Z_1", "Z_2", "graviton_1"), strict=True):
        p.saved(spec, tmp_path / f"ws_{name}.json")
    assert roosig.scan(str(tmp_path / "ws_{model}_{m}.json")).scan.q == pytest.approx(roosig.scan(model).scan.q)


def test_inspect_checks_the_first_point_that_agrees_with_what_is_set(files):
    assert not roosig.inspect(roosig.load_model(files[0], patchset=files[1]), set="m=2").obstacles
    assert not roosig.inspect({"graviton": counting(), "scalar": counting()}, set="model=scalar").obstacles


def test_a_factor_that_each_point_fixes_otherwise_cannot_be_changed_at_all_of_them():
    def fixed(value):
        return counting(modifier("normfactor", "k"), parameters=[{"name": "k", "fixed": True, "inits": [value]}])

    series = {1: fixed(1.0), 2: fixed(1.1)}
    assert roosig.scan(series).scan.q == pytest.approx(list(map(p.pyhf_q, series.values())), abs=0.002)
    for model, values in (series, "k=0.9"), (roosig.load_model(series, free="k"), None):
        with pytest.raises(roosig.InputError, match="do not fix k alike"):
            roosig.scan(model, set=values)


def test_a_worker_gets_the_numbers_and_builds_the_same_model(files):
    model = roosig.load_model(files[0], patchset=files[1])
    (joined := model.joined(sorted(model.sources))).structure()
    copied = pickle.loads(pickle.dumps(joined))
    q = [roosig.scan(own, {"patch": [0, 1, 2]}).scan.q for own in (joined, copied)]
    assert q[0].tolist() == q[1].tolist()


def changed(document, path, value):
    return jsonpatch.apply_patch(document, [{"op": "add", "path": path, "value": value}])


SAMPLE, SETTING = "/channels/0/samples/0", "/measurements/0/config/parameters/0"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (f"{SAMPLE}/data/1", "3", "at /channels/0/samples/0/data/1, '3' is not of type 'number'"),
        (f"{SAMPLE}/data", [np.nan, 1], "sample background .* not a finite number"),
        (f"{SAMPLE}/modifiers/0", modifier("histo", "x"), "the modifier 'x' of type 'histo'"),
        (f"{SAMPLE}/modifiers/0", modifier("lumi", "other"), "the modifier 'other' of type 'lumi'"),
        (f"{SAMPLE}/modifiers/0", modifier("lumi", "lumi"), "lumi .* needs inits"),
        (f"{SAMPLE}/modifiers/0", modifier("staterror", "x", [1]), r"staterror x .* has 1 value\(s\), where 2"),
        (f"{SAMPLE}/modifiers/0", modifier("normsys", "x", {"lo": 0, "hi": 2}), "normsys x .* must be positive"),
        (f"{SAMPLE}/modifiers/0", modifier("shapefactor", "mu"), "cannot share a parameter"),
        (f"{SAMPLE}/modifiers/0", modifier("normfactor", ""), "a normfactor of sample background .* has no name"),
        (f"{SAMPLE}/name", "signal", "two samples named 'signal'"),
        ("/measurements/0/config/poi", "r", "no sample .* has the POI 'r'"),
        (SETTING, {"name": "mu", "bounds": [[5, 1]]}, "the lower one first"),
        (SETTING, {"name": "mu", "sigmas": [1]}, "mu .* takes no sigmas"),
        ("/version", "2.0.0", "at /version"),
    ],
)
def test_a_bad_workspace_is_refused_with_the_cause(path, value, message):
    with pytest.raises(roosig.InputError, match=message):
        roosig.load_model(changed(counting(), path, value))


def operation(path, value):
    return {"op": "replace", "path": path, "value": value}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("/metadata/digests/sha256", "0" * 64, "does not belong to .*bkg.json"),
        ("/metadata/labels", ["m"], "needs one value for each of m"),
        ("/patches/1/metadata/values", ["Z'", 1.0], "repeats the point model=Z', m=1, in the patches patch_0 and"),
        ("/patches/1/metadata/name", "patch_0", "two patches named patch_0"),
        ("/patches/1/patch/0/path", "/channels/7/samples/0", "patch_1: the patch cannot add /channels/7/samples/0"),
        ("/patches/2/patch/0/value/data/0", None, "patch_2 is not a valid pyhf workspace"),
        ("/patches/1/patch/-", operation("/observations/0/data", [3]), "differ in the observations of channel A"),
        (
            "/patches/1/patch/-",
            operation("/measurements/0/config/parameters", [{"name": "mu", "bounds": [[0, 3]]}]),
            "differ in the bounds of mu",
        ),
    ],
)
def test_a_bad_patchset_is_refused_with_the_cause(files, tmp_path, path, value, message):
    with pytest.raises(roosig.InputError, match=message):
        roosig.scan(
            roosig.load_model(files[0], patchset=p.saved(changed(two_counts()[1], path, value), tmp_path / "p"))
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{half}", "is neither a ROOT file nor valid JSON"),
        ("{bkg} --patchset {half}", "its JSON is malformed"),
        ("{bkg}", "Add a signal with --patchset"),
        ("{set}", "is a patchset"),
        ("{bkg} --patchset {set}", "choose one with --patch NAME, or set model, m"),
        ("{bkg} --patchset {set} --patch patch_7", "no patch 'patch_7'"),
        ("{bkg} --patch patch_1", "give --patchset too"),
        ("{bkg} --patch {set}", "Give it with --patchset"),
        ("{bkg} --patchset {set} --patch patch_1 --measurement second", "no measurement 'second'"),
        ("{bkg} --patchset {set} --patch patch_1 -o {set}", "set.json"),
    ],
)
def test_the_command_line_names_what_is_missing(files, tmp_path, arguments, message):
    (half := tmp_path / "half.json").write_text('{"channels": [')
    words = [word.format(bkg=files[0], set=files[1], half=half) for word in arguments.split()]
    with pytest.raises(roosig.InputError, match=message):
        commands(["local", "--method", "asymptotic", *words], standalone_mode=False)
