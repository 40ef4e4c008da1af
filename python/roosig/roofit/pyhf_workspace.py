"""A pyhf model as a RooWorkspace of HistFactory's classes.

A whole patchset becomes one workspace. The samples that all patches share are built once. The others have the
modifiers of all patches, with numbers that are looked up by the patch, and neutral where a patch lacks the modifier.
"""

from itertools import zip_longest
from typing import Any

import numpy as np

from roosig.basics.errors import InputError
from roosig.roofit.pyhf_model import Component, PyhfModel, Sample, Setting, component_names, components
from roosig.roofit.pyhf_nodes import LINEAR_CODE, PATCH, Nodes, is_common, unique_name
from roosig.roofit.session import arg_set, make_dataset, root

# One summand of a channel: its sample at each patch, or None where it has no events.
Summand = list[Sample | None]


def _summands(samples: list[list[Sample]]) -> list[Summand]:
    """Line up a channel's ``samples[patch]``. Names are no guide, since each patch names its own signal."""
    shared = [sample for sample in samples[0] if all(sample in own for own in samples)]
    summands: list[Summand] = [[sample] * len(samples) for sample in shared]
    # A sample that stays negative cannot share a summand with one that is clipped.
    for is_signed in False, True:
        others = (
            [one for one in own if one not in shared and is_signed == (one.nominal.min() < 0 and not one.is_clipped)]
            for own in samples
        )
        summands += map(list, zip_longest(*others))
    return summands


class _Builder:
    def __init__(self, models: list[PyhfModel]) -> None:
        self.models, self.names = models, component_names(models)
        if len(set(self.names.values())) < len(self.names):
            raise InputError(f"in {models[0].label}, a modifier has the name of another's bin, such as stat[0].")
        self.nodes = Nodes(self.names.values(), len(models))
        self.variables: dict[Component, Any] = {}
        self.constraints: dict[Component, Any] = {}
        self.global_observables: list[Any] = []
        self._used: dict[Component, None] = {}

    def _settings(self, part: Component) -> list[Setting]:
        """At each patch. Where the parameter moves nothing, those of a patch where it does, which cancel in q."""
        own = [model.settings.get(part) for model in self.models]
        typical = min(filter(None, own), key=lambda setting: setting.fixed)
        return [setting if setting and setting.fixed == typical.fixed else typical for setting in own]

    def _constraint(self, name: str, variable: Any, settings: list[Setting]) -> Any:
        nodes, is_poisson = self.nodes, settings[0].kind == "shapesys"
        values, widths = np.array([(one.measured, one.width) for one in settings], float).T
        if is_common(values):
            low = 0.0 if is_poisson else -np.inf
            measured = nodes.make(root().RooRealVar, f"nom_{name}", values[0], low, np.inf)
            measured.setConstant(True)
            self.global_observables.append(measured)
        else:
            measured = nodes.table(f"nom_{name}", values)
        width = nodes.table(f"{name}_width", widths)
        if not is_poisson:
            return nodes.make(root().RooGaussian, f"{name}_constraint", measured, variable, width)
        mean = nodes.make(root().RooProduct, f"{name}_mean", [variable, width])
        return nodes.make(root().RooPoisson, f"{name}_constraint", measured, mean, True)

    def parameter(self, part: Component) -> Any:
        """A component's variable, made with its constraint when it is first used."""
        self._used[part] = None
        if part not in self.variables:
            settings, name = self._settings(part), self.names[part]
            first = settings[0]
            # A fixed value holds even outside the bounds.
            low, high = (
                (min(first.bounds[0], first.init), max(first.bounds[1], first.init)) if first.fixed else first.bounds
            )
            self.variables[part] = root().RooRealVar(name, "", min(max(first.init, low), high), low, high)
            self.variables[part].setConstant(first.fixed)
            if all(setting.width is not None and setting.width > 0 for setting in settings):
                self.constraints[part] = self._constraint(name, self.variables[part], settings)
        return self.variables[part]

    def _factor(self, name: str, modifier: str, summand: Summand, channel: str, observable: Any) -> Any:
        """A modifier's parameters, or a number at those patches and bins that lack it or fix it otherwise."""
        kind = next(sample.factors[modifier] for sample in summand if sample and modifier in sample.factors)
        parts = components(modifier, kind, channel, observable.getBins())
        if parts[0].bin < 0:
            factor, parts, observable = self.parameter(parts[0]), parts[:1], None
        else:
            factor = self.nodes.make(root().ParamHistFunc, name, [observable], list(map(self.parameter, parts)))
        is_on, number = np.ones((len(summand), len(parts))), np.zeros((len(summand), len(parts)))
        for patch, (model, sample) in enumerate(zip(self.models, summand, strict=True)):
            if sample and modifier not in sample.factors:
                is_on[patch], number[patch] = 0, 1
            elif sample:
                for place, part in enumerate(parts):
                    own, variable = model.settings[part], self.variables[part]
                    if own.fixed and not (variable.isConstant() and variable.getVal() == own.init):
                        is_on[patch, place], number[patch, place] = 0, own.init
        if is_on.all():
            return factor
        switch, rest = self.nodes.table(f"{name}_on", is_on, observable), self.nodes.table(name, number, observable)
        switched = self.nodes.make(root().RooProduct, f"{name}_switched", [switch, factor])
        return self.nodes.make(root().RooAddition, f"{name}_or_fixed", [switched, rest])

    def _shape(self, name: str, summand: Summand, observable: Any) -> Any:
        nominal = np.array([sample.nominal if sample else np.zeros(observable.getBins()) for sample in summand])
        is_clipped = any(sample.is_clipped for sample in summand if sample)
        if not (shifted := dict.fromkeys(key for sample in summand if sample for key in sample.shifts)):
            return self.nodes.table(f"{name}_nominal", nominal.clip(0) if is_clipped else nominal, observable)
        # Numbers are much lighter than histograms of one bin.
        axis, ends = observable if observable.getBins() > 1 else None, []
        for key in shifted:
            values = np.stack([nominal, nominal], axis=1)
            for patch, sample in enumerate(summand):
                if sample and key in sample.shifts:
                    values[patch] = sample.shifts[key]
            ends.append([self.nodes.table(f"{name}_{key}_{side}", values[:, side], axis) for side in (0, 1)])
        central = self.nodes.table(f"{name}_nominal", nominal, observable)
        parameters = [self.parameter(Component(key)) for key in shifted]
        shape = self.nodes.interpolation(f"{name}_histosys", central, ends, parameters, LINEAR_CODE)
        shape.setPositiveDefinite(True)
        return shape

    def _sample(self, name: str, summand: Summand, channel: str, observable: Any) -> Any:
        present = list(dict.fromkeys(filter(None, summand)))
        factors = [self._shape(name, summand, observable)]
        if scaled := dict.fromkeys(key for sample in present for key in sample.norms):
            rows = {sample: [sample.norms.get(key, (1.0, 1.0)) for key in scaled] for sample in present}
            ends = np.array([rows[sample or present[0]] for sample in summand])
            factors.append(self.nodes.norm(f"{name}_normsys", ends, [self.parameter(Component(key)) for key in scaled]))
        for key in dict.fromkeys(key for sample in present for key in sample.factors):
            factors.append(self._factor(f"{name}_{key}", key, summand, channel, observable))
        return self.nodes.make(root().RooProduct, name, factors)

    def channel(self, channel: str, observable: Any) -> Any:
        """The sum of a channel's samples, times the constraints of its parameters."""
        self._used = {}
        summands = _summands([model.channels[channel] for model in self.models])
        samples = [self._sample(f"{channel}_{n}", own, channel, observable) for n, own in enumerate(summands)]
        ones = [self.nodes.table("one", np.ones(1))] * len(samples)
        total = self.nodes.make(root().RooRealSumPdf, f"{channel}_model", samples, ones, True)
        total.setAttribute("BinnedLikelihood")
        total.setAttribute("GenerateBinned")
        total.specialIntegratorConfig(True).method1D().setLabel("RooBinIntegrator")
        total.forceNumInt()
        constraints = [self.constraints[part] for part in self._used if part in self.constraints]
        return self.nodes.make(root().RooProdPdf, f"model_{channel}", [total, *constraints])

    def workspace(self) -> Any:
        first, nodes = self.models[0], self.nodes
        # Only --prefit, which reads no counts, takes a model that has a blind channel.
        observations = {
            channel: first.observations.get(channel, np.zeros(bins)) for channel, bins in first.bins.items()
        }
        observables = [nodes.axis(f"obs_x_{channel}", len(counts)) for channel, counts in observations.items()]
        category = nodes.make(root().RooCategory, "channelCat")
        # RooFit keeps the semicolon for its own use.
        labels: list[str] = []
        for place, channel in enumerate(observations):
            labels.append(unique_name(channel.replace(";", ","), labels))
            category.defineType(labels[-1], place)
        pdf, rows = nodes.make(root().RooSimultaneous, "simPdf", category), []
        for place, (channel, counts) in enumerate(observations.items()):
            pdf.addPdf(self.channel(channel, observables[place]), labels[place])
            rows.append(own := np.full((len(counts), len(observables) + 2), 0.5))
            own[:, place], own[:, -2], own[:, -1] = np.arange(len(counts)) + 0.5, place, counts
        data = make_dataset([*observables, category], np.concatenate(rows))
        workspace = root().RooWorkspace("combined")
        if workspace.Import(pdf, Silence=True) or workspace.Import(data, Rename="obsData"):
            raise InputError(f"RooFit cannot hold the model of {self.models[0].label} under its names.")
        self._configure(workspace, pdf, [*observables, category])
        return workspace

    def _configure(self, workspace: Any, pdf: Any, observables: list[Any]) -> None:
        pois = [variable for part, variable in self.variables.items() if part.name == self.models[0].poi]
        config = root().RooStats.ModelConfig("ModelConfig", workspace)
        config.SetPdf(pdf.GetName())
        config.SetObservables(arg_set(observables))
        config.SetParametersOfInterest(arg_set(pois))
        config.SetGlobalObservables(arg_set(self.global_observables))
        workspace.Import(config)


def build_workspace(models: list[PyhfModel]) -> Any:
    """One workspace for these models, which `patch_variable` numbers if they differ."""
    return _Builder(models).workspace()


def patch_variable(models: list[PyhfModel]) -> str:
    return unique_name(PATCH, set(component_names(models).values()))
