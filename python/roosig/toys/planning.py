"""From the observed fit to a plan for the toys."""

import math
from dataclasses import replace

import numpy as np

from roosig.engine.fitter import fitter_for
from roosig.engine.observed import Observed, make_anchors
from roosig.engine.search import Search
from roosig.toys.blocks import stream
from roosig.toys.components import Components
from roosig.toys.mixture import Mixture
from roosig.toys.pilot import Pilot
from roosig.toys.plan import Plan
from roosig.toys.proposal import (
    Points,
    components_at,
    every_level,
    levels_up_to,
    mixture_points,
    uncovered,
    with_defences,
)
from roosig.toys.tilts import with_bounded_tails


class Planner:
    """The anchors, the components at the threshold and the pilot run, for the likelihood ratio."""

    def __init__(self, observed: Observed, q: float, seed: int) -> None:
        self.q, self.seed, self.ensemble = q, seed, observed.ensemble
        self._aim(observed, math.sqrt(q))
        if observed.likelihood.inexact_terms:
            # Coarse nodes misjudge a signal's significance. This quantile is the median of the pilot's top toys.
            wanted, reached = self.anchors.levels[-1], float(np.quantile(self.pilot.z, 0.6))
            if abs(reached - wanted) > 0.4:
                self._aim(observed, wanted**2 / np.clip(reached, wanted / 2, wanted * 2))

    def _aim(self, observed: Observed, z: float) -> None:
        self.asimov, self.anchors = make_anchors(observed.likelihood, observed.ensemble, levels_up_to(z))
        self.top = with_bounded_tails(
            self.asimov, components_at(self.asimov, self.anchors, -1), self.anchors.levels[-1]
        )
        broad = every_level(self.asimov, self.anchors).scaled(0.3) + self.top.scaled(0.7)
        search = Search(fitter_for(observed.likelihood, observed.fitter.engine), self.anchors)
        self.pilot = Pilot(search, Mixture(observed.likelihood, self.ensemble, broad), stream(self.seed, 1))

    def plan(self, components: Components) -> Plan:
        mixture = Mixture(self.asimov.likelihood, self.ensemble, components, self.pilot.explorer.effort)
        return Plan(self.pilot.search, mixture, self.seed, self.pilot.thinning(self.q))

    def plain(self) -> Plan:
        plan = self.plan(Components.at(self.asimov.likelihood, self.ensemble[None]))
        # The tail of plain toys is so small that all of it can be fitted.
        batch = plan.mixture.draw(len(self.pilot.batch), stream(self.seed, 4))[0]
        above = float(
            np.quantile(self.anchors.quick_z(batch, self.anchors.rank(batch.weights), plan.thinning.from_events), 0.97)
        )
        return replace(plan, thinning=replace(plan.thinning, above=above))

    def automatic(self, notes: list[str], given: Points = (), only_given: bool = False) -> Plan:
        top = self.top
        if given:
            top = mixture_points(self.asimov, given)
            if only_given:
                notes.append("Only your mixture points are used. If they miss part of the tail, p is too low.")
                return self.plan(top)
            if len(missing := uncovered(self.asimov, self.top, top)):
                notes.append(f"Added {len(missing)} components for parts of the tail that your mixture points miss.")
                top += missing
        components = with_defences(self.asimov, self.anchors, top, math.sqrt(self.q))
        if len(components) > 1:
            filled = self.pilot.fill_gaps(self.asimov, components, self.q)
            if len(filled) > len(components):
                notes.append(f"The pilot run added {len(filled) - len(components)} components.")
            components = filled
        return self.plan(components)
