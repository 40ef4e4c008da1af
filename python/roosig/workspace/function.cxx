// Thin loops that evaluate and generate a RooFit function. NumPy arrays arrive as addresses.
#include <RooAbsPdf.h>
#include <RooDataSet.h>
#include <RooFit/Detail/NormalizationHelpers.h>
#include <RooFit/Evaluator.h>
#include <RooNumGenConfig.h>
#include <RooRandom.h>
#include <RooRealVar.h>
#include <TRandom.h>

namespace roosig_loops {

void seed(unsigned long value)
{
   RooRandom::randomGenerator()->SetSeed(value);
}

// A private copy of a function, whose parameters take any value and touch nothing else.
struct Function {
   RooAbsReal *copy, *compiled = nullptr;
   RooFit::Evaluator *evaluator = nullptr;
   RooArgSet observables;
   RooRealVar **parameters;
   const long *places;
   double *current;
   const double *nodes = nullptr;
   long count, width = 1, loaded = 0;
   bool stacked = false;

   // A point has the value of pars[k] in its column columns[k].
   Function(const RooAbsReal &original, const RooArgList &obs, const RooArgList &pars, Address columns)
      : copy(static_cast<RooAbsReal *>(original.cloneTree())), parameters(new RooRealVar *[pars.size()]),
        places((const long *)columns), current(new double[pars.size()]), count(pars.size())
   {
      RooArgSet leaves;
      copy->leafNodeServerList(&leaves);
      for (int k = 0, n = obs.size(); k < n; ++k)
         observables.add(*leaves.find(obs[k]));
      for (int k = 0; k < count; ++k) {
         parameters[k] = static_cast<RooRealVar *>(leaves.find(pars[k]));
         parameters[k]->setRange(-RooNumber::infinity(), RooNumber::infinity());
         current[k] = parameters[k]->getVal();
      }
   }

   ~Function()
   {
      delete evaluator;
      delete compiled;
      delete copy;
      delete[] parameters;
      delete[] current;
   }

   void compile(bool normalise)
   {
      compiled = RooFit::Detail::compileForNormSet(*copy, normalise ? observables : RooArgSet()).release();
      evaluator = new RooFit::Evaluator(*compiled);
   }

   void set(const double *point)
   {
      for (int k = 0; k < count; ++k)
         if (current[k] != point[places[k]])
            parameters[k]->setVal(current[k] = point[places[k]]);
   }

   void use(Address table, long length, bool several)
   {
      nodes = (const double *)table, width = length, stacked = several, loaded = -1;
   }

   // Values at the nodes for n points, and the expected events if `totals` is given.
   void evaluate(Address points, long n, long columns, Address values, Address totals)
   {
      const int dimensions = observables.size();
      for (long i = 0; i < n; ++i) {
         const double *point = (const double *)points + i * columns;
         if (const long wanted = stacked ? point[columns - 1] : 0; wanted != loaded) {
            loaded = wanted;
            for (int k = 0; k < dimensions; ++k)
               evaluator->setInput(observables[k]->GetName(), {nodes + (loaded * dimensions + k) * width, size_t(width)}, false);
         }
         set(point);
         const auto result = evaluator->run();
         double *row = (double *)values + i * width;
         if (long(result.size()) == width)
            memcpy(row, result.data(), width * sizeof(double));
         else
            for (long k = 0; k < width; ++k)
               row[k] = result[0];
         if (totals)
            ((double *)totals)[i] = static_cast<RooAbsPdf *>(copy)->expectedEvents(&observables);
      }
   }

   // counts[i] events at point i. `effort` scales the cells of RooFit's numeric sampler.
   void generate(Address points, long n, long columns, Address counts, int effort, Address events)
   {
      auto &pdf = *static_cast<RooAbsPdf *>(copy);
      auto *out = (double *)events;
      const int dimensions = observables.size();
      RooArgSet direct;
      int code = pdf.InheritsFrom("RooProdPdf") ? 0 : pdf.getGenerator(observables, direct);
      for (int k = 0; k < dimensions; ++k)
         if (!direct.find(*observables[k]) || !pdf.isDirectGenSafe(*observables[k]))
            code = 0;
      auto **row = new RooAbsReal *[dimensions];
      RooArgSet *foam = nullptr;
      if (effort > 1) {
         foam = &RooAbsPdf::defaultGeneratorConfig()->getConfigSection("RooFoamGenerator");
         foam->setRealValue("nSample", foam->getRealValue("nSample") * effort);
      }
      for (long i = 0; i < n; ++i) {
         const long wanted = ((const long *)counts)[i];
         if (!wanted)
            continue;
         set((const double *)points + i * columns);
         RooDataSet *data = code ? nullptr : pdf.generate(observables, double(wanted), false, false);
         if (!code && !data)
            break;
         if (code)
            pdf.initGenerator(code);

         for (int k = 0; k < dimensions; ++k)
            row[k] = static_cast<RooAbsReal *>((code ? observables : *data->get()).find(*observables[k]));
         for (long event = 0; event < wanted; ++event) {
            if (code)
               pdf.generateEvent(code);
            else
               data->get(event);
            for (int k = 0; k < dimensions; ++k)
               *out++ = row[k]->getVal();
         }
         delete data;
      }
      delete[] row;
      if (foam)
         foam->setRealValue("nSample", foam->getRealValue("nSample") / effort);
   }
};

} // namespace roosig_loops
