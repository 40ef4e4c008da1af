// Thin loops over RooFit, compiled by ROOT's interpreter. NumPy arrays arrive as addresses.
#include <RooAbsCategoryLValue.h>
#include <RooAbsPdf.h>
#include <RooDataSet.h>
#include <RooFit/Detail/NormalizationHelpers.h>
#include <RooFit/Evaluator.h>
#include <RooMsgService.h>
#include <RooNumGenConfig.h>
#include <RooRandom.h>
#include <RooRealVar.h>
#include <RooWorkspace.h>
#include <RooWorkspaceHandle.h>
#include <TBufferFile.h>
#include <TClass.h>
#include <TKey.h>
#include <TMemFile.h>
#include <TProcessID.h>
#include <TRandom.h>

// The time goes to RooFit's own code, so optimising these loops would take longer than it saves.
#pragma cling optimize(0)

namespace roosig_loops {

using Address = unsigned long;

// Silences ROOT, and puts back the global state that a calculation touches.
struct Quiet {
   TDirectory::TContext directory{nullptr};
   RooFit::MsgLevel level = RooMsgService::instance().globalKillBelow();
   RooAbsReal::ErrorLoggingMode logging = RooAbsReal::evalErrorLoggingMode();
   int ignored = gErrorIgnoreLevel;
   TBufferFile random{TBuffer::kWrite};

   Quiet()
   {
      RooMsgService::instance().setGlobalKillBelow(RooFit::FATAL);
      RooAbsReal::setEvalErrorLoggingMode(RooAbsReal::Ignore);
      gErrorIgnoreLevel = kFatal;
      RooRandom::randomGenerator()->Streamer(random);
   }

   ~Quiet()
   {
      random.SetReadMode();
      random.SetBufferOffset(0);
      RooRandom::randomGenerator()->Streamer(random);
      gErrorIgnoreLevel = ignored;
      RooAbsReal::setEvalErrorLoggingMode(logging);
      RooMsgService::instance().setGlobalKillBelow(level);
   }
};

TFile *open(Address bytes, long size)
{
   return new TMemFile("roosig", (char *)bytes, size, "READ");
}

// The descriptions of those classes in a file that have no dictionary. False if they cannot be read.
bool unknown_classes(TFile &file, TObjArray &out)
{
   TList *infos = file.GetStreamerInfoList();
   while (TObject *info = infos ? infos->First() : nullptr) {
      infos->Remove(info);
      // Looking up a pair makes the interpreter parse headers.
      if (info->InheritsFrom("TStreamerInfo") && strncmp(info->GetName(), "pair<", 5))
         if (TClass *known = TClass::GetClass(info->GetName()); !known || !known->HasDictionary()) {
            out.Add(info);
            continue;
         }
      delete info;
   }
   const bool readable = infos;
   delete infos;
   return readable;
}

// A ModelConfig finds its workspace by an ID in a table that all reads of a file share.
// This read takes a new ID, and leaves the old one with any copy that the caller has.
RooWorkspace *read_workspace(TKey &key)
{
   TObjArray callers, *tables = TProcessID::GetPIDs();
   for (int i = 0; i <= tables->GetLast(); ++i)
      if (auto *table = static_cast<TProcessID *>(tables->At(i)); table && table->GetObjects())
         callers.AddAtAndExpand(new TObjArray(*table->GetObjects()), i);
   auto *workspace = static_cast<RooWorkspace *>(key.ReadObj());
   if (workspace && workspace->TestBit(TObject::kIsReferenced)) {
      const int id = workspace->GetUniqueID() & 0xffffff;
      for (int i = 0; i <= tables->GetLast(); ++i) {
         auto *table = static_cast<TProcessID *>(tables->At(i));
         auto *before = static_cast<TObjArray *>(i <= callers.GetLast() ? callers.At(i) : nullptr);
         if (table && table->GetObjectWithID(id) == workspace)
            table->GetObjects()->AddAt(before && id <= before->GetLast() ? before->At(id) : nullptr, id);
      }
      workspace->ResetBit(TObject::kIsReferenced);
      workspace->SetUniqueID(0);
   }
   callers.Delete();
   return workspace;
}

// The datasets and other objects of a workspace, as an array that PyROOT walks without compiling anything.
void contents(RooWorkspace &workspace, TObjArray &out)
{
   for (auto *data : workspace.allData())
      out.Add(data);
   for (auto *object : workspace.allGenericObjects()) {
      // Closing a file can cut a ModelConfig off from its workspace.
      if (auto *handle = dynamic_cast<RooWorkspaceHandle *>(object))
         handle->ReplaceWS(&workspace);
      out.Add(object);
   }
}

void seed(unsigned long value)
{
   RooRandom::randomGenerator()->SetSeed(value);
}

// Copies the given columns of every entry, and then its weight, into a table.
void read(const RooAbsData &data, const RooArgList &columns, Address table)
{
   auto *out = (double *)table;
   RooArgList own;
   for (int k = 0, n = columns.size(); k < n; ++k)
      own.add(*data.get()->find(columns[k]));
   for (int i = 0, entries = data.numEntries(); i < entries; ++i) {
      data.get(i);
      for (int k = 0, n = own.size(); k < n; ++k)
         *out++ = own[k].isCategory() ? static_cast<RooAbsCategory &>(own[k]).getCurrentIndex()
                                      : static_cast<RooAbsReal &>(own[k]).getVal();
      *out++ = data.weight();
   }
}

// The reverse of read.
RooDataSet *dataset(const RooArgList &columns, Address table, long entries)
{
   auto *in = (const double *)table;
   auto *data = new RooDataSet("data", "", columns, RooFit::WeightVar("roosig_weight"));
   const RooArgSet &row = *data->get();
   for (long i = 0; i < entries; ++i) {
      for (int k = 0, n = columns.size(); k < n; ++k)
         if (row[k]->isCategory())
            dynamic_cast<RooAbsCategoryLValue *>(row[k])->setIndex(int(*in++));
         else
            static_cast<RooRealVar *>(row[k])->setVal(*in++);
      data->add(row, *in++);
   }
   return data;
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
