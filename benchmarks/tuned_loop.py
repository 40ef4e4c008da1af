"""A tuned RooFit loop, which needs only ROOT. As a script it throws and fits the toys of a one-channel model."""

import json
import math
import sys
import time

import ROOT


class Opened:
    def __init__(self, path, config, data):
        ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
        self.file = ROOT.TFile(str(path))
        self.ws = next(key.ReadObj() for key in self.file.GetListOfKeys() if key.GetClassName() == "RooWorkspace")
        self.config, self.data = self.ws.obj(config), self.ws.data(data)
        self.pdf, self.pois = self.config.GetPdf(), list(self.config.GetParametersOfInterest())
        self.measured = self.config.GetGlobalObservables() or ROOT.RooArgSet()

    def set(self, values):
        for name, value in values.items():
            self.ws.var(name).setVal(value)


class TunedLoop(Opened):
    """One NLL reused through setData, warm starts, Minuit2 at strategy 0, no Hesse."""

    def __init__(self, path, config, data, points=({},), null_moves=False, tolerance=1.0, first=None):
        super().__init__(path, config, data)
        self.data, self.points, self.null_moves = first or self.data, points, null_moves
        options, pdf = {"GlobalObservables": self.measured} if len(self.measured) else {}, self.pdf
        if pdf.InheritsFrom("RooProdPdf") and pdf.pdfList()[0].InheritsFrom("RooSimultaneous"):
            # RooFit's NLL of this product is wrong; with external constraints it is right.
            pdf, *constraints = pdf.pdfList()
            options["ExternalConstraints"] = self.external = ROOT.RooArgSet(constraints)
        self.nll = pdf.createNLL(self.data, GlobalObservablesSource="model", **options)
        self.minimizers = []
        for constant in (True, False):
            self.hold(constant)
            self.minimizers.append(minimizer := ROOT.RooMinimizer(self.nll))
            minimizer.setPrintLevel(-1)
            minimizer.setStrategy(0)
            minimizer.setEps(tolerance)
        self.floats_at_null = any(not v.isConstant() and v not in self.pois for v in self.nll.getVariables())

    def hold(self, constant):
        for poi in self.pois:
            poi.setConstant(constant)
            if constant:
                poi.setVal(0)

    def fit(self, constant):
        self.hold(constant)
        if self.floats_at_null or not constant:
            self.minimizers[not constant].minimize("Minuit2", "Migrad")
        return self.nll.getVal()

    def scan(self, data, measured=None):
        """Signed Z at each grid point."""
        self.set(measured or {})
        self.nll.setData(data, False)
        self.nll.setValueDirty()
        self.current, z, null = data, [], None
        for point in self.points:
            self.set(point)
            if null is None or self.null_moves:
                null = self.fit(True)
            z.append(math.copysign(max(2 * (null - self.fit(False)), 0) ** 0.5, self.pois[0].getVal()))
        return z

    def toys(self, signal, count):
        """Datasets at one point, from a generator that is set up once."""
        self.set(signal)
        observables = self.pdf.getObservables(self.data)
        if self.pdf.canBeExtended():
            prepared = self.pdf.prepareMultiGen(observables, Extended=True)
            for _ in range(count):
                self.set(signal)
                yield self.pdf.generate(prepared)
        else:
            counts, toy = self.pdf.generate(observables, count), self.data.emptyClone()
            for index in range(count):
                toy.reset()
                toy.add(counts.get(index))
                yield toy


if __name__ == "__main__":
    path, config, data, signal, count = sys.argv[1:]
    loop = TunedLoop(path, config, data)
    loop.scan(next(loop.toys(json.loads(signal), 1)))
    began = time.perf_counter()
    z = [loop.scan(toy)[0] for toy in loop.toys(json.loads(signal), int(count))]
    print(time.perf_counter() - began, sum(z) / len(z))
