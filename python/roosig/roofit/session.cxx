// ROOT's global state, and thin loops over its files and datasets. NumPy arrays arrive as addresses.
#include <RooAbsCategoryLValue.h>
#include <RooBinning.h>
#include <RooCategory.h>
#include <RooDataSet.h>
#include <RooMsgService.h>
#include <RooRandom.h>
#include <RooRealVar.h>
#include <RooRealVarSharedProperties.h>
#include <RooSimultaneous.h>
#include <RooStats/ModelConfig.h>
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

// ROOT has no interface to these members. An explicit instantiation may name what is private.
auto ranges_of_reals();
auto ranges_of_categories();
auto snapshot_member();
auto identity_member();
template <auto reals, auto categories, auto snapshot, auto identity>
struct Members {
   friend auto ranges_of_reals() { return reals(); }
   friend auto ranges_of_categories() { return categories; }
   friend auto snapshot_member() { return snapshot; }
   friend auto identity_member() { return identity; }
};
template struct Members<&RooRealVar::sharedPropList, &RooCategory::_sharedRangeIOHelper,
                        &RooStats::ModelConfig::fSnapshotName, &RooSharedProperties::_uuid>;

// GetSnapshot would load the snapshot into the workspace.
const char *snapshot_name(const RooStats::ModelConfig &config)
{
   return (config.*snapshot_member()).c_str();
}

// A variable that is read takes the named ranges of any relative in memory, and passes its own to the next.
// Those that are read while this object lives find no relatives, and are left with none.
struct Strangers {
   std::remove_pointer_t<decltype(ranges_of_reals())> reals;
   std::remove_pointer_t<decltype(ranges_of_categories())> categories;

   void swap()
   {
      reals.swap(*ranges_of_reals());
      categories.swap(*ranges_of_categories());
   }

   Strangers() { swap(); }

   ~Strangers()
   {
      swap();
      // RooFit expects to find every variable's ranges in its table.
      for (auto &entry : reals)
         if (auto ranges = entry.second.lock()) {
            (*ranges).*identity_member() = TUUID();
            (*ranges_of_reals())[ranges->uuid()] = ranges;
         }
   }
};

// Copies of a variable share its named ranges. This gives each its own.
void own_ranges(const RooAbsCollection &copies)
{
   for (auto *copy : copies)
      if (auto *variable = dynamic_cast<RooRealVar *>(copy)) {
         const RooRealVar sharing(*variable);
         variable->deleteSharedProperties();
         for (const auto &name : sharing.getBinningNames())
            if (const auto &binning = sharing.getBinning(name.c_str()); !name.empty() && binning.isShareable())
               variable->setBinning(binning, name.c_str());
      }
}

// A copy of Combine's CMSHistSum keeps pointers to the arguments that it was made with, and so follows the original.
// Once a copied graph is connected, a copy of that copy is right, and takes its place.
void reconnect(const RooAbsCollection &copies)
{
   const TClass *affected = TClass::GetClass("CMSHistSum", false, true);
   for (auto *stale : copies)
      if (affected && stale->InheritsFrom(affected)) {
         auto *fresh = static_cast<RooAbsArg *>(stale->Clone());
         for (auto *client : copies)
            if (client->findServer(*stale) == stale)
               client->redirectServers(RooArgSet(*fresh));
         stale->addOwnedComponents(RooArgSet(*fresh));
      }
}

// A ModelConfig finds its workspace by an ID in a table that all reads of a file share.
// This read takes a new ID, and leaves the old one with any copy that the caller has.
RooWorkspace *read_workspace(TKey &key)
{
   Strangers strangers;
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

// RooFit leaves the last step of reading a variable to the next workspace that is read, and crashes if it has gone.
void finish_reading()
{
   struct Reader : RooAbsArg {
      using RooAbsArg::ioStreamerPass2Finalize;
   };
   Reader::ioStreamerPass2Finalize();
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

// The components that derive from a class, and that use one of the variables unless there are none.
void select(const RooAbsArg &top, const char *base, const RooArgSet &variables, RooArgList &out)
{
   RooArgSet nodes;
   top.branchNodeServerList(&nodes);
   const TClass *wanted = TClass::GetClass(base, false, true);
   for (auto *node : nodes)
      if (wanted && node->InheritsFrom(wanted) && (variables.empty() || node->dependsOn(variables)))
         out.add(*node);
}

// The real variables and categories on which a function depends.
void variables(const RooAbsArg &top, RooArgList &out)
{
   RooArgSet leaves;
   top.leafNodeServerList(&leaves);
   for (auto *leaf : leaves)
      if (leaf->isFundamental() && leaf->isLValue())
         out.add(*leaf);
}

// One component of each class.
void examples(const RooAbsArg &top, RooArgList &out)
{
   RooArgSet nodes;
   top.branchNodeServerList(&nodes);
   TObjArray seen;
   for (auto *node : nodes)
      if (seen.IndexOf(node->IsA()) < 0)
         seen.Add(node->IsA()), out.add(*node);
}

// Collects the steps that the direct users of a variable declare, and those users that may vary between them.
void steps(const RooAbsArg &top, RooRealVar &variable, RooBinning &edges, RooArgList &others)
{
   RooArgSet nodes, observable(variable);
   top.branchNodeServerList(&nodes);
   for (auto *node : nodes)
      if (auto *server = node->findServer(variable); server && server->isValueServer(*node)) {
         auto *user = dynamic_cast<RooAbsReal *>(node);
         auto *found = user ? user->binBoundaries(variable, variable.getMin(), variable.getMax()) : nullptr;
         if (found)
            for (double edge : *found)
               edges.addBoundary(edge);
         if (!found || !user->isBinnedDistribution(observable))
            others.add(*node);
         delete found;
      }
}

// Each of these is one call, for which PyROOT would take far longer to compile its conversions and iterators.
RooAbsPdf *channel(const RooSimultaneous &simultaneous, const char *label)
{
   return simultaneous.getPdf(label);
}

const RooArgSet *named_set(RooWorkspace &workspace, const char *name)
{
   return workspace.set(name);
}

void servers(const RooAbsArg &node, RooArgList &out)
{
   for (int k = 0, n = node.servers().size(); k < n; ++k)
      out.add(*node.servers()[k]);
}

// Each label, with the number of its state as its title.
void states(const RooAbsCategory &category, TObjArray &out)
{
   out.SetOwner();
   for (const auto &state : category)
      out.Add(new TNamed(state.first.c_str(), Form("%d", state.second)));
}

// Empty sets are left out. A negative `extended` leaves that choice to RooFit.
RooAbsReal *legacy_nll(RooAbsPdf &pdf, RooAbsData &data, const RooArgSet &global_observables,
                       const RooArgSet &conditional, const RooArgSet &constraints, int extended)
{
   const RooArgSet nothing;
   RooCmdArg options[] = {RooFit::EvalBackend::Legacy(), RooFit::GlobalObservables(global_observables),
                          RooFit::Constrain(nothing), RooFit::ConditionalObservables(conditional),
                          RooFit::ExternalConstraints(constraints), RooFit::Extended(extended)};
   const bool given[] = {true, true, true, conditional.size() > 0, constraints.size() > 0, extended >= 0};
   RooLinkedList listed;
   for (int k = 0; k < 6; ++k)
      if (given[k])
         listed.Add(options + k);
   return pdf.createNLL(data, listed);
}

// A category stands for the number of its state.
double value_of(const RooAbsArg &variable)
{
   return variable.isCategory() ? static_cast<const RooAbsCategory &>(variable).getCurrentIndex()
                                : static_cast<const RooAbsReal &>(variable).getVal();
}

void assign(RooAbsArg &variable, double value)
{
   if (variable.isCategory())
      dynamic_cast<RooAbsCategoryLValue &>(variable).setIndex(int(value));
   else
      static_cast<RooRealVar &>(variable).setVal(value);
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
         *out++ = value_of(own[k]);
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
         assign(*row[k], *in++);
      data->add(row, *in++);
   }
   return data;
}

} // namespace roosig_loops
