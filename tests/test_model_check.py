"""The check on each run refuses a model that roosig misreads. Each test puts a misreading back in."""

from dataclasses import replace

import numpy as np
import pytest

import builders as b
import roosig
from builders import ROOT
from roosig import InputError
from roosig.likelihood import bins
from roosig.model.terms import Bins
from roosig.roofit import channels, term


def refused(ws, cause):
    with pytest.raises(InputError, match=cause):
        roosig.local_significance(ws, method="asymptotic")
    assert roosig.inspect(ws).obstacles


def test_a_bare_mean_that_ignores_its_parameter(monkeypatch):
    assert not roosig.inspect(b.bare_on_off()).obstacles

    class Deaf(term.Function):
        def __init__(self, node, observables, names, *options):
            super().__init__(node, observables, [] if node.isFundamental() else names, *options)

    monkeypatch.setattr(term, "Function", Deaf)
    refused(b.bare_on_off(), "not RooFit's likelihood.*differ in the effect of b")


def test_a_binned_likelihood_taken_as_not_extended(monkeypatch):
    monkeypatch.setattr(channels, "is_poisson_sum", lambda pdf: False)
    refused(b.poisson_sum([36, 23], [4, 3], [20, 10]), "not RooFit's likelihood.*differ in the effect of mu")


def test_events_that_are_binned_under_a_smooth_pdf(monkeypatch):
    monkeypatch.setattr(channels, "find_edges", lambda *_: (np.linspace(100, 160, 6),))
    refused(b.bump(300, 25, None), "not RooFit's likelihood")


def test_a_condition_that_is_dropped(monkeypatch):
    monkeypatch.setattr(channels, "conditions_of", lambda *_: set())
    ws = b.workspace(
        "Gaussian::shape(x[-3,3], mu[0.1,0,3], e[0.5,2])", "PROD::model(shape|e, Gaussian::aux(g[0], mu, 5))"
    )
    rng = np.random.default_rng(0)
    b.configure(b.add_data(ws, {"x": rng.uniform(0, 2, 30), "e": rng.uniform(0.5, 2, 30)}), globs="g")
    refused(ws, "not RooFit's likelihood")


def test_entries_that_are_lost(monkeypatch):
    count = Bins.count
    monkeypatch.setattr(Bins, "count", lambda self, values, weights: count(self, values[1:], weights[1:]))
    refused(b.bump(), "cannot account for each entry of the dataset data in channel main")


def test_toys_that_do_not_follow_the_likelihood(monkeypatch):
    draw = bins.BinTerm.draw
    monkeypatch.setattr(bins.BinTerm, "draw", lambda self, throw: draw(self, replace(throw, rates=1.01 * throw.rates)))
    refused(b.bump(), "toys do not follow the likelihood in nb")


def test_a_formula_that_only_claims_to_be_normalised():
    ws = b.workspace("x[0,10]", "expr::slope('1+mu*x', mu[0.1,0,5], x)")
    ws.Import(ROOT.RooWrapperPdf("model", "", ws["slope"], True))
    refused(b.configure(b.add_data(ws, {"x": np.linspace(3, 9, 40)})), "toys do not follow the likelihood in mu")
