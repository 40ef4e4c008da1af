"""Random pyhf workspaces and patchsets, and what pyhf itself makes of them."""

import json
import warnings

import numpy as np
import pyhf
import scipy.optimize


def modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


def sample(name, data, *modifiers):
    return {"name": name, "data": np.asarray(data, float).tolist(), "modifiers": list(modifiers)}


def workspace(channels, observations, parameters=()):
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [{"name": name, "data": np.asarray(data).tolist()} for name, data in observations.items()],
        "measurements": [{"name": "first", "config": {"poi": "mu", "parameters": list(parameters)}}],
        "version": "1.0.0",
    }


def patchset(background, patches, labels=("m1", "m2")):
    """``patches`` maps each point to its operations, or to the sample that it adds to each channel."""
    places = {channel["name"]: place for place, channel in enumerate(background["channels"])}

    def operations(given):
        if isinstance(given, list):
            return given
        return [{"op": "add", "path": f"/channels/{places[c]}/samples/0", "value": own} for c, own in given.items()]

    return {
        "metadata": {
            "description": "signals",
            "digests": {"sha256": pyhf.utils.digest(background)},
            "labels": list(labels),
            "references": {"hepdata": "ins1234567"},
        },
        "patches": [
            {"metadata": {"name": "_".join(map(str, ("at", *point))), "values": list(point)}, "patch": operations(own)}
            for point, own in patches.items()
        ],
        "version": "1.0.0",
    }


def saved(document, path):
    path.write_text(json.dumps(document))
    return str(path)


def _systematics(rng, nominal):
    def varied(sign):
        return (nominal * (1 + sign * rng.uniform(-0.03, 0.15, len(nominal)))).tolist()

    found = [modifier("lumi", "lumi")] * (rng.random() < 0.7)
    for name in rng.choice(["jes", "b tag", "pdf"], rng.integers(3), replace=False):
        found.append(modifier("histosys", str(name), {"lo_data": varied(-1), "hi_data": varied(1)}))
    for name in rng.choice(["jes", "pdf", "scale"], rng.integers(3), replace=False):
        found.append(modifier("normsys", str(name), {"lo": rng.uniform(0.75, 1.02), "hi": rng.uniform(1, 1.3)}))
    return found


def _errors(rng, nominal):
    """Some bins have none, which fixes their parameter."""
    return (nominal * rng.uniform(0.03, 0.2, len(nominal)) * (rng.random(len(nominal)) < 0.8)).tolist()


def random_signal(rng, name, channel, bins):
    nominal = rng.uniform(2, 15, bins) * np.r_[1, rng.random(bins - 1) < 0.8]
    more = [modifier("staterror", f"stat_{channel}", _errors(rng, nominal))] * (rng.random() < 0.6)
    more += [modifier("shapesys", f"signal_{channel}", _errors(rng, nominal))] * (rng.random() < 0.4)
    return sample(name, nominal, modifier("normfactor", "mu"), *_systematics(rng, nominal), *more)


def random_background(rng):
    """Signal regions A and B, with an excess, and a control region for A's shapefactor. All modifier types occur."""
    bins = {"B": int(rng.integers(1, 3)), "A": int(rng.integers(1, 4))}
    channels = {}
    for name, count in bins.items():
        top, fakes = rng.uniform(20, 60, count), rng.uniform(3, 20, count)
        stat = modifier("staterror", f"stat_{name}", _errors(rng, top))
        channels[name] = [
            sample("top", top, stat, *_systematics(rng, top)),
            sample("fakes", fakes, modifier("shapesys", f"fakes_{name}", _errors(rng, fakes))),
        ]
    shape, norm = modifier("shapefactor", "qcd"), modifier("normfactor", "k")
    small = rng.uniform(1, 3, bins["A"])
    # This histosys would make its sample negative within one standard deviation.
    wide = modifier("histosys", "jes", {"lo_data": (-0.5 * small).tolist(), "hi_data": (2.5 * small).tolist()})
    channels["A"] += [sample("qcd", 5 * small, shape), sample("rare", small, wide, modifier("lumi", "lumi"))]
    channels["B"][0]["modifiers"] += [norm]
    channels["B"][1]["modifiers"] += [modifier("normsys", "scale", {"lo": 0.8, "hi": 1.1})]
    channels["CR"], channels["top"] = [sample("qcd", 60 * small, shape)], [sample("top", [300], norm)]
    means = {name: np.sum([own["data"] for own in samples], axis=0) for name, samples in channels.items()}
    observations = {name: rng.poisson(mean + 14 * (name in bins)) for name, mean in means.items()}
    lumi = {"auxdata": [rng.uniform(0.98, 1.02)], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.8, 1.2]]}
    choices = [
        {"name": "k", "bounds": [[0.0, 0.97]], "inits": [0.9]},
        {"name": "scale", "fixed": True, "inits": [0.6]},
        {"name": "jes", "auxdata": [-0.4]},
        {"name": "stat_A", "sigmas": rng.uniform(0.05, 0.1, bins["A"]).tolist()},
        {"name": "fakes_B", "auxdata": [27.5] * bins["B"], "factors": [30.0] * bins["B"]},
    ]
    parameters = [{"name": "lumi", "fixed": bool(rng.random() < 0.3), **lumi}]
    return workspace(channels, observations, parameters + [one for one in choices if rng.random() < 0.4]), bins


def random_workspace(seed):
    spec, bins = random_background(rng := np.random.default_rng(seed))
    for channel in spec["channels"][:2]:
        channel["samples"].append(random_signal(rng, "signal", channel["name"], bins[channel["name"]]))
    return spec


def pyhf_model(spec, **options):
    """pyhf's model and its data, with the auxiliary ones."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        own = pyhf.Workspace(spec, validate=False)
        model = own.model(**{"clip_sample_data": 0, "validate": False} | options)
    return model, own.data(model)


def pyhf_q(spec, **options):
    """q0 from pyhf's likelihood, whose batches give a minimiser its slopes."""
    config = pyhf_model(spec, **options)[0].config
    count, step = config.npars, 1e-7
    model, data = pyhf_model(spec, batch_size=count + 1, **options)
    data, steps = np.tile(data, (count + 1, 1)), step * np.r_[np.zeros((1, count)), np.eye(count)]

    def twice_nll(point):
        values = -2 * model.logpdf(point + steps, data)
        return values[0], (values[1:] - values[0]) / step

    def fit(start, fixed):
        bounds = [
            (x, x) if held else ends for x, held, ends in zip(start, fixed, config.suggested_bounds(), strict=True)
        ]
        bounds = [(max(low, 1e-3) if 0 <= low < 1e-3 < high else low, high) for low, high in bounds]
        settings = {"ftol": 1e-12, "maxcor": 30}
        return scipy.optimize.minimize(twice_nll, start, jac=True, bounds=bounds, method="L-BFGS-B", options=settings)

    is_poi = np.arange(count) == config.poi_index
    null = fit(np.where(is_poi, 0, config.suggested_init()), is_poi | config.suggested_fixed())
    return max(null.fun - fit(null.x + is_poi, config.suggested_fixed()).fun, 0)
