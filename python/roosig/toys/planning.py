"""From the observed fit to a plan for the toys."""

import math
from dataclasses import replace

import numpy as np

from roosig.arrays import log_sum_exp
from roosig.engine.anchors import Anchors
from roosig.engine.asimov import Asimov
from roosig.engine.fitter import fitter_for
from roosig.engine.observed import Observed, make_anchors
from roosig.engine.search import Search
from roosig.errors import InputError
from roosig.toys.estimate import tail_start
from roosig.toys.mixture import Components, Mixture
from roosig.toys.pilot import Pilot, draw_checked
from roosig.toys.plan import Plan, stream
from roosig.toys.proposal import Points, components_at, levels_up_to, mixture_points, uncovered, with_defences
from roosig.toys.statistic import Statistic, evaluate


def _every_level(asimov: Asimov, anchors: Anchors) -> Components:
    components = Components.at(asimov.nulls.ensemble[None])
    for level in range(len(anchors.levels)):
        components += components_at(asimov, anchors, level).scaled(1)
    return components


class Planner:
    """The anchors, the components at the threshold and the pilot run, for the likelihood ratio."""

    def __init__(self, observed: Observed, q: float, seed: int) -> None:
        self.q, self.seed, self.ensemble = q, seed, observed.ensemble
        self.asimov, self.anchors = make_anchors(observed.likelihood, observed.ensemble, levels_up_to(math.sqrt(q)))
        self.top = components_at(self.asimov, self.anchors, -1)
        broad = _every_level(self.asimov, self.anchors).scaled(0.3) + self.top.scaled(0.7)
        search = Search(fitter_for(observed.likelihood, observed.fitter.engine), self.anchors)
        self.pilot = Pilot(search, Mixture(observed.likelihood, self.ensemble, broad), stream(seed, 1))

    def plan(self, components: Components) -> Plan:
        mixture = Mixture(self.asimov.likelihood, self.ensemble, components, self.pilot.explorer.effort)
        return Plan(self.pilot.search, mixture, self.seed, self.pilot.thinning(self.q))

    def plain(self) -> Plan:
        plan = self.plan(Components.at(self.ensemble[None]))
        # The tail of plain toys is so small that all of it can be fitted.
        batch = plan.mixture.draw(len(self.pilot.batch), stream(self.seed, 4))[0]
        above = float(np.quantile(self.anchors.rank(batch.weights).z.max(axis=1), 0.97))
        return replace(plan, thinning=replace(plan.thinning, above=above))

    def automatic(self, notes: list[str], given: Points = (), only_given: bool = False) -> Plan:
        top = self.top
        if given:
            top = mixture_points(self.asimov, given)
            if only_given:
                notes.append("Only your mixture points are used. If they miss part of the tail, p is too low.")
                return self.plan(top)
            if len(missing := uncovered(self.asimov, self.top, top.points)):
                notes.append(f"Added {len(missing)} components for parts of the tail that your mixture points miss.")
                top += missing
        components = with_defences(self.asimov, self.anchors, top, math.sqrt(self.q))
        if len(components) > 1:
            filled = self.pilot.fill_gaps(self.asimov, components, self.q)
            if len(filled) > len(components):
                notes.append(f"The pilot run added {len(filled) - len(components)} components.")
            components = filled
        return self.plan(components)


def plan_for_statistic(
    observed: Observed, statistic: Statistic, value: float, seed: int, plain: bool, given: Points, only_given: bool
) -> Plan:
    """Share the toys among signals of every strength, by what a pilot run says each adds to the tail."""
    likelihood, ensemble, rng = observed.likelihood, observed.ensemble, stream(seed, 1)
    for top in (5.0, 10.0, 30.0):
        asimov, anchors = make_anchors(likelihood, ensemble, np.linspace(1, top, min(int(top), 20)))
        components, null = _every_level(asimov, anchors), Components.at(ensemble[None])
        if given:
            own = mixture_points(asimov, given)
            components = own if only_given else components + own
        explorer, batch = draw_checked(Mixture(likelihood, ensemble, null if plain else components), 600, rng)
        if plain or only_given:
            return Plan(Search(observed.fitter, anchors), explorer, seed, statistic=statistic)
        passing = evaluate(statistic, likelihood, batch, np.arange(len(batch))) >= tail_start(value, True)
        if passing.sum() >= 30:
            break
    else:
        raise InputError(
            "no signal of the model makes the statistic as large as observed. Larger values must be more signal-like."
        )
    components, densities = explorer.components, explorer.log_densities(batch)[passing]
    log_weight = -log_sum_exp(densities)
    shares = components.shares
    for _ in range(10):
        # Each step lowers the estimated variance.
        mixed = densities + np.log(shares / components.shares)
        total = log_sum_exp(mixed)
        importance = np.exp(log_weight - total - (log_weight - total).max())
        shares = np.sqrt(shares * (importance @ np.exp(mixed - total[:, None]))) + 1e-12
        shares /= shares.sum()
    components = replace(components, shares=0.7 * shares + 0.3 * components.shares)
    return Plan(
        Search(observed.fitter, anchors),
        Mixture(likelihood, ensemble, components, explorer.effort),
        seed,
        statistic=statistic,
    )
