"""One of the equivalent workspaces of a model."""

from dataclasses import dataclass, field

import numpy as np

from builders import args, configure, dataset

from .channels import E_EDGES, E_RANGE, X_RANGE
from .shapes import Template
from .write_constraints import RECOGNISED, constraint_pdf
from .write_data import spectra, widened
from .write_pdfs import POISSON_BY_ATTRIBUTE, channel_pdf, has_one_e_pdf, pdf_of_x, poisson_pdf
from .writer import Writer, set_edges

SPELLING_STREAM = 1  # NumPy ignores trailing zeros in a seed, so (seed, 0) alone would repeat the model's numbers
# Choices for which the manual allows a refusal in the place of the right answer.
MAY_BE_REFUSED = {
    "category: the data have a state that the pdf lacks",
    "variable: narrowed under a histogram",
}


@dataclass
class Spelling:
    ws: object
    choices: tuple = ()
    options: dict = field(default_factory=dict)  # for roosig.load_model
    variables: list = field(default_factory=list)  # each parameter's variable, offset and unit
    global_observables: list = field(default_factory=list)
    outer_constraints: list = field(default_factory=list)  # those that are not in the pdf
    conditional_observables: str = ""

    @property
    def may_be_refused(self):
        return bool(MAY_BE_REFUSED & set(self.choices))


def _times(writer, factors):
    """A product, perhaps nested."""
    if len(factors) == 1:
        return factors[0]
    if len(factors) > 2:
        # RooFit looks for the BinnedLikelihood attribute only in a channel's own factors.
        may_bury = POISSON_BY_ATTRIBUTE not in writer.choices
        nesting = writer.choose("RooProdPdf", {"flat": 2, "nested pdf": may_bury, "nested constraints": 1})
        if nesting == "nested pdf":
            factors = [_times(writer, factors[:2]), *factors[2:]]
        if nesting == "nested constraints":
            factors = [factors[0], _times(writer, factors[1:])]
    return writer.make("PROD", *factors)


def _declare_observables(writer, channels, narrowed):
    for channel in {channel.observable: channel for channel in channels}.values():
        x = writer.ws.var(writer.factory(f"{channel.observable}[{X_RANGE[0]},{X_RANGE[1]}]"))
        set_edges(x, widened(channel.edges) if narrowed else channel.edges)
        for name, (low, high) in channel.fit_ranges.items():
            x.setRange(name, low, high)
        if channel.fit_ranges or channel.yield_range != X_RANGE:
            x.setRange("yields", *channel.yield_range)
    if channels[0].has_e:
        e = writer.ws.var(writer.factory(f"e[{E_RANGE[0]},{E_RANGE[1]}]"))
        set_edges(e, E_EDGES)
        for name in channels[0].fit_ranges:
            e.setRange(name, *E_RANGE)


def _is_narrowed(writer, channels):
    first = channels[0]
    has_templates = any(isinstance(sample.shape, Template) for own in channels for sample in own.samples)
    if has_templates or first.observable != "x":
        return False
    narrowed = "narrowed under a histogram" if first.is_binned else "narrowed"
    return writer.choose("variable", {"as made": 1, narrowed: 0.06 if first.is_binned else 0.2}) == narrowed


def _simultaneous(writer, spelling, channels, pdfs, constraints, category):
    """The pdf, and the channel of each state that has data."""
    pdfs = {channel.name: pdf for channel, pdf in zip(channels, pdfs, strict=True)}
    states = {channel.name: channel for channel in channels}
    if category in ("a constant switch", "a range of states"):
        # It must play no part: it has twice the first channel's events, and no signal.
        flat = writer.make("Uniform", f"{{{channels[0].observable}{',e' * channels[0].has_e}}}")
        events = writer.constant(2 * channels[0].counts.sum() + 1)
        pdfs["decoy"] = writer.make("ExtendPdf", flat, events) if channels[0].extended else flat
    if category in ("a range of states", "the data have a state that the pdf lacks"):
        states["decoy"] = channels[0]
    # Indices in another order than the labels' catch a match by position.
    labels = writer.rng.permutation(list(pdfs | states))
    index = writer.ws.cat(writer.factory(f"channel[{','.join(f'{label}={k}' for k, label in enumerate(labels))}]"))
    if category == "a constant switch":
        index.setLabel(channels[0].name)
        index.setConstant(True)
    if category == "a range of states":
        index.setRange("kept", ",".join(channel.name for channel in channels))
        spelling.options["fit_range"] = "kept"
        if writer.choose("range of states", ["on the category alone", "on x too"]) == "on x too":
            for channel in channels:
                writer.ws.var(channel.observable).setRange("kept", *X_RANGE)
    if constraints:
        may_bury = POISSON_BY_ATTRIBUTE not in writer.choices
        chances = {"around the RooSimultaneous": may_bury, "in each channel": 1, "in one channel": 1}
        place = writer.choose("constraints", chances)
        if place != "around the RooSimultaneous":
            for label in list(pdfs)[: 1 if place == "in one channel" else None]:
                pdfs[label] = _times(writer, [pdfs[label], *constraints])
            constraints = []
    pdf = writer.make("SIMUL", "channel", *(f"{label}={pdf}" for label, pdf in pdfs.items()))
    return _times(writer, [pdf, *constraints]), states


def _write_spectra(writer, spelling, channels, constraints):
    first, alone = channels[0], len(channels) == 1
    narrowed = _is_narrowed(writer, channels)
    _declare_observables(writer, channels, narrowed)
    if first.fit_ranges:
        spelling.options["fit_range"] = ",".join(first.fit_ranges)
    chances = {
        "none": 8 * alone,
        "a constant switch": alone,
        "one state for each channel": 1 if alone else 6,
        "a range of states": not first.fit_ranges,
        "the data have a state that the pdf lacks": 0.5,
    }
    category = writer.choose("category", chances)
    states = {first.name: first}
    # A pdf of e that all samples share, and that has no parameter, is a constant of the likelihood.
    may_drop_e = category == "none" and has_one_e_pdf(first) and first.samples[0].is_conditional and not first.is_binned
    if may_drop_e and writer.choose("e", ["with a pdf", "conditional, with no pdf"]) != "with a pdf":
        pdf = pdf_of_x(writer, first)
        if constraints:
            pdf = writer.make("PROD", f"{pdf}|e", *constraints)
        else:
            spelling.conditional_observables = "e"
    elif category == "none":
        pdf = _times(writer, [channel_pdf(writer, first), *constraints])
    else:
        pdfs = [channel_pdf(writer, channel) for channel in channels]
        pdf, states = _simultaneous(writer, spelling, channels, pdfs, constraints, category)
    data = spectra(writer, states, category not in ("none", "a constant switch"), narrowed)
    return pdf, data, narrowed


def _write_counts(writer, channels, constraints):
    pdf = _times(writer, [*(poisson_pdf(writer, channel) for channel in channels), *constraints])
    return pdf, dataset(writer.ws, {f"n_{channel.name}": [channel.counts.item()] for channel in channels}), False


def _store_global_observables_in(data, ws, names):
    """The dataset's values win, so those in the workspace are moved away."""
    data.setGlobalObservables(args(ws, ",".join(names)))
    for name in names:
        ws.var(name).setVal(ws.var(name).getVal() + max(round(ws.var(name).getVal() / 10), 0.01))


def spell(model, seed):
    """The seed is a sequence of integers."""
    writer = Writer(np.random.default_rng([*seed, SPELLING_STREAM]))
    ws, spelling = writer.ws, Spelling(writer.ws)
    spelling.variables = [writer.parameter(own, may_derive=own.name != "mu") for own in model.parameters]

    listing, place = "", "in the pdf"
    if model.constraints:
        recognised = all(type(constraint) in RECOGNISED for constraint in model.constraints)
        listing = writer.choose("global observables", {"listed": 3, "in the dataset": 1, "unlisted": 2 * recognised})
        places = {"in the pdf": 6, "external": 2, "by an option": 0.5, "loose": 0.5 * (listing == "listed")}
        place = writer.choose("constraints", places)
    constraints = []
    for constraint, values in zip(model.constraints, model.measured, strict=True):
        pdf, measured = constraint_pdf(writer, constraint, values, listed=listing != "unlisted")
        constraints.append(pdf)
        spelling.global_observables += measured
    if place != "in the pdf":
        spelling.outer_constraints, constraints = constraints, []

    are_counts = all(len(channel.edges) == 2 for channel in model.channels)
    if are_counts and writer.choose("counts", {"RooPoisson": 2, "one bin each": 1}) == "RooPoisson":
        pdf, data, narrowed = _write_counts(writer, model.channels, constraints)
    else:
        pdf, data, narrowed = _write_spectra(writer, spelling, model.channels, constraints)
    if listing == "in the dataset":
        _store_global_observables_in(data, ws, spelling.global_observables)
    ws.Import(data)
    if narrowed:
        ws.var("x").setRange(*X_RANGE)

    configure(ws, pdf, globs=",".join(spelling.global_observables) if listing == "listed" else "")
    config = ws.obj("ModelConfig")
    if spelling.conditional_observables:
        config.SetConditionalObservables(args(ws, spelling.conditional_observables))
    if place == "external":
        config.SetExternalConstraints(args(ws, ",".join(spelling.outer_constraints)))
    if place == "by an option":
        spelling.options["constraints"] = spelling.outer_constraints
    spelling.choices = tuple(dict.fromkeys(writer.choices))
    return spelling
