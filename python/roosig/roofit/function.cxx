// Thin loops that evaluate and generate a RooFit function. NumPy arrays arrive as addresses.
#include <RooAbsPdf.h>
#include <RooAddition.h>
#include <RooDataSet.h>
#include <RooFit/Detail/NormalizationHelpers.h>
#include <RooFit/Evaluator.h>
#include <RooNumGenConfig.h>
#include <RooRandom.h>
#include <RooRealVar.h>
#include <TRandom.h>

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

namespace roosig_loops {

void seed(unsigned long value)
{
   RooRandom::randomGenerator()->SetSeed(value);
}

// A private copy of a function, whose parameters take any value and touch nothing else.
// Until it is compiled for RooFit's batched back end, it is evaluated one node at a time.
struct Function {
   RooAbsReal *copy, *compiled = nullptr;
   RooFit::Evaluator *evaluator = nullptr;
   // The pdf is normalised over those of the observables that are distributed, and not conditional.
   RooArgSet observables, distributed;
   RooArgList guarded;
   RooRealVar **parameters;
   const long *places;
   double *current, *low, *high;
   const double *nodes = nullptr;
   long count, width = 1, loaded = 0;
   bool stacked = false, normalise;

   // A point has the value of pars[k] in its column columns[k].
   Function(const RooAbsReal &original, const RooArgList &obs, const RooArgList &pars, Address columns, bool norm)
      : copy(static_cast<RooAbsReal *>(original.cloneTree())), parameters(new RooRealVar *[pars.size()]),
        places((const long *)columns), current(new double[3 * pars.size()]), low(current + pars.size()),
        high(low + pars.size()), count(pars.size()), normalise(norm)
   {
      RooArgSet leaves, branches;
      copy->branchNodeServerList(&branches);
      reconnect(branches);
      copy->leafNodeServerList(&leaves);
      for (int k = 0, n = obs.size(); k < n; ++k)
         observables.add(*leaves.find(obs[k]));
      distributed.add(observables);
      for (int k = 0; k < count; ++k) {
         parameters[k] = static_cast<RooRealVar *>(leaves.find(pars[k]));
         current[k] = parameters[k]->getVal(), low[k] = parameters[k]->getMin(), high[k] = parameters[k]->getMax();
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

   void take_as_given(const char *name) { distributed.remove(*observables.find(name)); }

   void guard(const char *name)
   {
      RooArgSet branches;
      copy->branchNodeServerList(&branches);
      guarded.add(*branches.find(name));
   }

   // Whether a guarded pdf is negative or infinite at an end of so many equal pieces of the only observable's range.
   bool is_undefined(int pieces = 32)
   {
      for (int k = 0; k <= pieces && !guarded.empty(); ++k) {
         auto &x = *static_cast<RooRealVar *>(observables[0]);
         x.setVal(x.getMin() + (x.getMax() - x.getMin()) * k / pieces);
         for (int pdf = 0, n = guarded.size(); pdf < n; ++pdf)
            if (const double value = static_cast<RooAbsReal &>(guarded[pdf]).getVal(); !(value >= 0 && value < INFINITY))
               return true;
      }
      return false;
   }

   void compile()
   {
      compiled = RooFit::Detail::compileForNormSet(*copy, normalise ? distributed : RooArgSet()).release();
      evaluator = new RooFit::Evaluator(*compiled);
   }

   // Tries the batched back end in a child process, where a crash or a hang does no harm.
   bool survives_compiling(Address point, long columns, Address values, unsigned seconds)
   {
      const pid_t child = fork();
      if (!child) {
         for (int fatal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGALRM})
            signal(fatal, _exit);
         close(STDERR_FILENO);
         alarm(seconds);
         try {
            compile();
            evaluate(point, 1, columns, values, 0);
            _exit(0);
         } catch (...) {
            _exit(1);
         }
      }
      int status = 1;
      while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
      }
      return !status;
   }

   void set(const double *point)
   {
      for (int k = 0; k < count; ++k)
         if (const double value = point[places[k]]; current[k] != value) {
            // A range stays for as long as it can, since a function may integrate over it.
            if (!(value >= low[k] && value <= high[k]))
               parameters[k]->setRange(low[k] = -RooNumber::infinity(), high[k] = RooNumber::infinity());
            parameters[k]->setVal(current[k] = value);
         }
   }

   void use(Address table, long length, bool several)
   {
      nodes = (const double *)table, width = length, stacked = several, loaded = -1;
   }

   void batched(long set, double *row)
   {
      for (int k = 0, dimensions = observables.size(); set != loaded && k < dimensions; ++k)
         evaluator->setInput(observables[k]->GetName(), {nodes + (set * dimensions + k) * width, size_t(width)}, false);
      loaded = set;
      const auto result = evaluator->run();
      if (long(result.size()) == width)
         memcpy(row, result.data(), width * sizeof(double));
      else
         for (long node = 0; node < width; ++node)
            row[node] = result[0];
   }

   void one_by_one(long set, double *row)
   {
      for (long node = 0; node < width; ++node) {
         for (int k = 0, dimensions = observables.size(); k < dimensions; ++k)
            assign(*observables[k], nodes[(set * dimensions + k) * width + node]);
         row[node] = copy->getVal(normalise ? &distributed : nullptr);
      }
   }

   // Values at the nodes for n points, and the expected events if `totals` is given.
   void evaluate(Address points, long n, long columns, Address values, Address totals)
   {
      for (long i = 0; i < n; ++i) {
         const double *point = (const double *)points + i * columns;
         set(point);
         if (is_undefined()) {
            for (long node = 0; node < width; ++node)
               ((double *)values)[i * width + node] = NAN;
            continue;
         }
         const long which = stacked ? point[columns - 1] : 0;
         evaluator ? batched(which, (double *)values + i * width) : one_by_one(which, (double *)values + i * width);
         if (totals)
            ((double *)totals)[i] = static_cast<RooAbsPdf *>(copy)->expectedEvents(&distributed);
      }
   }

   // For a RooAddition, the value of each of its terms at n points.
   void evaluate_terms(Address points, long n, long columns, Address values)
   {
      const RooArgList &terms = static_cast<RooAddition *>(copy)->list();
      auto *out = (double *)values;
      for (long i = 0, size = terms.size(); i < n; ++i) {
         set((const double *)points + i * columns);
         for (int k = 0; k < size; ++k)
            *out++ = static_cast<RooAbsReal &>(terms[k]).getVal();
      }
   }

   // counts[i] events at point i. `effort` scales the cells of RooFit's numeric sampler.
   // `given` has the conditional values of each event, and is null if there are none.
   void generate(Address points, long n, long columns, Address counts, int effort, Address events, RooDataSet *given)
   {
      auto &pdf = *static_cast<RooAbsPdf *>(copy);
      auto *out = (double *)events;
      const int dimensions = observables.size();
      RooArgSet direct;
      int code = given || pdf.InheritsFrom("RooProdPdf") ? 0 : pdf.getGenerator(observables, direct);
      for (int k = 0; k < dimensions; ++k)
         if (!direct.find(*observables[k]) || !pdf.isDirectGenSafe(*observables[k]))
            code = 0;
      auto **row = new RooAbsArg *[dimensions];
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
         RooDataSet *data = code    ? nullptr
                            : given ? pdf.generate(distributed, *given, int(wanted))
                                    : pdf.generate(observables, double(wanted), false, false);
         if (!code && !data)
            break;
         if (code)
            pdf.initGenerator(code);

         for (int k = 0; k < dimensions; ++k)
            row[k] = (code ? observables : *data->get()).find(*observables[k]);
         for (long event = 0; event < wanted; ++event) {
            if (code)
               pdf.generateEvent(code);
            else
               data->get(event);
            for (int k = 0; k < dimensions; ++k)
               *out++ = value_of(*row[k]);
         }
         delete data;
      }
      delete[] row;
      if (foam)
         foam->setRealValue("nSample", foam->getRealValue("nSample") / effort);
   }
};

} // namespace roosig_loops
