"""pyhf at its best settings: compiled JAX gradients, warm starts and SLSQP. Samples are clipped as in ROOT."""

import json
import time

import jax
import numpy as np
import pyhf
import scipy.optimize

# SLSQP stops at this change of 2 NLL, which leaves q about as exact as roosig's.
TOLERANCE = 1e-4


class TunedPyhf:
    def __init__(self, spec):
        pyhf.set_backend("jax")
        workspace = pyhf.Workspace(spec, validate=False)
        self.model = model = workspace.model(clip_sample_data=0, validate=False)
        self.data, config = np.array(workspace.data(model)), model.config
        self.start, self.bounds = np.array(config.suggested_init()), np.array(config.suggested_bounds(), float)
        self.bounds[config.poi_index] = 0, np.inf
        self.poi, self.free = config.poi_index, np.flatnonzero(~np.array(config.suggested_fixed()))
        self.compiled = jax.jit(jax.value_and_grad(lambda point, data: -2 * model.logpdf(point, data)[0]))
        self.start[self.poi] = 0
        self.null = self.fit(self.data, self.start, True)[1]

    def fit(self, data, start, at_null):
        point, moving = start.copy(), np.setdiff1d(self.free, [self.poi] * at_null).astype(int)

        def twice_nll(values):
            point[moving] = values
            value, slopes = self.compiled(point, data)
            return float(value), np.asarray(slopes)[moving]

        found = scipy.optimize.minimize(
            twice_nll, start[moving], jac=True, method="SLSQP", bounds=self.bounds[moving], tol=TOLERANCE
        )
        point[moving] = found.x
        return found.fun, point

    def q(self, data, start=None):
        """Return q, and the seconds of the null fit and of the free one, which starts from it."""
        began = time.perf_counter()
        null, point = self.fit(data, self.null if start is None else start, True)
        between = time.perf_counter()
        return null - self.fit(data, point, False)[0], between - began, time.perf_counter() - between

    def toys(self, count):
        pyhf.set_backend("numpy")
        np.random.seed(1)
        drawn = pyhf.Model(self.model.spec, poi_name=self.model.config.poi_name, clip_sample_data=0, validate=False)
        drawn = drawn.make_pdf(self.null).sample((count,))
        pyhf.set_backend("jax")
        return np.asarray(drawn, float)

    def seconds(self, toys):
        """The mean times of the two fits, for toys from the null."""
        return np.mean([self.q(toy)[1:] for toy in self.toys(toys)], axis=0)

    def _measurements(self):
        """Each global observable's place in the data, and its width."""
        config = self.model.config
        widths = {name: config.param_set(name).width() for name in config.auxdata_order}
        pairs = [((name, index), width) for name, own in widths.items() for index, width in enumerate(own)]
        return {key: (config.nmaindata + place, width) for place, (key, width) in enumerate(pairs)}

    def seconds_at(self, other, toys):
        """The mean times of the two fits at another signal point, whose null fit starts from ours of the same toy."""
        ours, theirs, times = self._measurements(), other._measurements(), []
        bins, names = self.model.config.nmaindata, self.model.config.par_names
        for toy, data in zip(self.toys(toys), other.toys(toys), strict=True):
            data[:bins] = toy[:bins]
            for key in ours.keys() & theirs.keys():
                (place, width), (to, other_width) = ours[key], theirs[key]
                data[to] = other.data[to] + (toy[place] - self.data[place]) * other_width / width
            fitted = dict(zip(names, self.fit(toy, self.null, True)[1], strict=True))
            start = [fitted.get(*pair) for pair in zip(other.model.config.par_names, other.null, strict=True)]
            times.append(other.q(data, np.array(start))[1:])
        return np.mean(times, axis=0)


def patched(background, patchset, name):
    patches = pyhf.PatchSet(json.loads(patchset.read_text()), validate=False)
    return patches[name].apply(json.loads(background.read_text()))
