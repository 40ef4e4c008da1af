"""Analysing a model without its observed data.

Fits, checks and plans all start from a dataset. So the model is given one that is made from its stored values, and
the outcome of fitting that is then replaced by the stored values themselves.
"""

from dataclasses import replace

import numpy as np

from roosig.basics.errors import InputError, listing
from roosig.fitting.pois import with_statistic
from roosig.likelihood.likelihood import Likelihood
from roosig.model.hypothesis import Hypothesis
from roosig.model.points import SignalPoints
from roosig.roofit.assembly import assemble
from roosig.roofit.sources import Model
from roosig.roofit.stand_in import Filled, layout, refuse_conditional, with_stand_in
from roosig.search.scan import ScanFit

# Bins whose weights are all exactly 1 would be read as events. This factor is too close to 1 to change a fit.
NOT_WHOLE = 1 + 1e-9
# It makes one signal point the best, and is no excess by any other measure.
LEAST_Q = 1e-300


def blinded(model: Model, hypothesis: Hypothesis) -> Model:
    """The model with the data that it expects under the null, at the stored values. Events and counts are rounded."""
    refuse_conditional(model.options.conditional)
    middle = [len(hypothesis.points) // 2]
    points = SignalPoints({name: values[middle] for name, values in hypothesis.points.columns.items()})
    evaluator = assemble(with_stand_in(model, layout), replace(hypothesis, points=points))
    refuse_conditional({name for term in evaluator.series.structures[0].channels for name in term.conditional})
    likelihood = with_statistic(Likelihood.of(evaluator, evaluator.parameters), hypothesis.sides)
    null = likelihood.parameters.at_null(likelihood.parameters.start)[None]
    likelihood, channels = likelihood.refined(null), {}
    evaluator.seed(1)
    for term in (term for term in likelihood.terms if term.spec.channel is not None):
        rates, total = term.rates(null)
        if not np.isfinite(total[0]):
            raise InputError(
                f"{term.spec.name} is negative or undefined at the stored values. See --null, --start and --snapshot."
            )
        if term.spec.bins:
            channels[term.spec.name] = term.expected(rates) * NOT_WHOLE
        elif term.is_counted or term.draws is None:
            channels[term.spec.name] = term.nearest(term.expected(rates))[0]
        else:
            channels[term.spec.name] = term.evaluator.generate(null[:, term.columns], np.ones(1, int), 1)
    data = evaluator.export(channels, {})
    return with_stand_in(model, Filled.like(data, evaluator.series.structures[0].nodes))


def at_stored_values(fitted: ScanFit) -> ScanFit:
    """The stored values in the place of every fit, with the middle signal point as the best."""
    parameters, nominal = fitted.likelihood.parameters, fitted.survey.nominal
    stored, size = parameters.at_null(parameters.start), len(parameters.points)
    if fitted.all_nominal:
        stored[nominal.columns] = nominal.point[nominal.columns]
    nulls, q = parameters.at_points(stored, np.arange(size)), LEAST_Q * (np.arange(size) == size // 2)
    fits = replace(fitted.fits, q=q, null=nulls, best=nulls)
    return replace(fitted, fits=fits, ensemble=stored, held=np.zeros(0, int), q_centres=None)


def layout_notes(fitted: ScanFit) -> list[str]:
    """Whether a channel has bins matters, and without a dataset it is taken from the observables."""
    channels = [term.spec for term in fitted.likelihood.terms if term.spec.channel and not term.evaluator.is_stepped]
    kinds = {kind: [spec.name for spec in channels if spec.kind == kind] for kind in ("binned", "unbinned")}
    taken = "; ".join(f"{kind}: {listing(names)}" for kind, names in kinds.items() if names)
    note = f"Channels are taken as {taken}. To change that, give an empty RooDataHist or RooDataSet (--data)."
    return [note] * bool(taken)
