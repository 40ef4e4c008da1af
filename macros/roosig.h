// roosig from C++: these functions run its command line and read the numbers back from the result file.
#ifndef ROOSIG_H
#define ROOSIG_H

#include <RooWorkspace.h>
#include <TFile.h>
#include <TLeaf.h>
#include <TMemFile.h>
#include <TSystem.h>
#include <TTree.h>

#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

extern char **environ;

namespace roosig {

using Options = std::vector<std::string>;

// Values from -2 to +2 sigma; the third is the median.
using Band = std::array<double, 5>;
// For each signal point, the value of each scanned parameter. A labelled model has its place among the sorted labels.
using Points = std::vector<std::vector<double>>;

struct Result {
   double q_obs, p_value, p_error, log10_p, z, z_error, p_asymptotic, p_local, z_local, trials_factor;
   long n_toys, n_failed;
   std::vector<double> best_point; // one value for each --scan, in order
};

struct Scan {
   Points points;
   std::vector<double> q, z;
   std::vector<double> p, p_error; // empty without --method toys
   std::vector<double> z_expected; // empty without --expected
};

struct Expected {
   double z, z_error;
   Band z_band;
   double power_3, power_5;
};

// Without a scan there is one signal point.
struct Limits {
   Points points;
   std::vector<double> limit, limit_error, limit_asymptotic;
   std::vector<Band> expected;
};

inline std::shared_ptr<TFile> open(const std::string &path)
{
   TDirectory::TContext keepDirectory;
   // ROOT reads a name as a URL, in which #, ?, $ and : have meanings. So it gets the open file's descriptor.
   FILE *handle = fopen(path.c_str(), "rb");
   if (!handle)
      throw std::runtime_error("cannot read " + path + ": " + strerror(errno) + ".");
   // ROOT looks that name up again for each folder that it reads, so the descriptor stays open as long as the file.
   std::shared_ptr<TFile> file(TFile::Open(("/dev/fd/" + std::to_string(fileno(handle))).c_str()), [handle](TFile *own) {
      delete own;
      fclose(handle);
   });
   auto *numbers = file ? file->Get<TTree>("summary/numbers") : nullptr;
   if (!numbers)
      throw std::runtime_error(path + " is not a roosig result.");
   if (numbers->GetEntries() != 1)
      throw std::runtime_error(path + " was made by hadd. Use roosig merge on the original files.");
   return file;
}

// A tree of a result file, which must be there.
class Columns {
   std::shared_ptr<TFile> file;
   TTree *tree;

public:
   Columns(const std::string &path, const char *name, const char *needed, const std::string &what)
      : file(open(path)), tree(file->Get<TTree>(name))
   {
      if (!tree || !tree->GetLeaf(needed))
         throw std::runtime_error(path + " does not hold " + what + ".");
   }

   // Empty if there is no such branch.
   std::vector<double> operator[](const std::string &name) const
   {
      std::vector<double> values;
      if (auto *leaf = tree->GetLeaf(name.c_str()))
         for (Long64_t entry = 0; entry < tree->GetEntries(); ++entry) {
            leaf->GetBranch()->GetEntry(entry);
            values.push_back(leaf->GetValue());
         }
      return values;
   }

   // For each entry, the branches PREFIX_0, PREFIX_1 ...
   Points rows(const std::string &prefix) const
   {
      Points rows(tree->GetEntries());
      for (int place = 0; tree->GetLeaf((prefix + "_" + std::to_string(place)).c_str()); ++place) {
         const auto values = (*this)[prefix + "_" + std::to_string(place)];
         for (std::size_t entry = 0; entry < rows.size(); ++entry)
            rows[entry].push_back(values[entry]);
      }
      return rows;
   }
};

inline Result load(const std::string &path)
{
   const Columns numbers(path, "summary/numbers", "q_obs", "a significance");
   auto get = [&](const char *name) { return numbers[name].at(0); };
   return {get("q_obs"),        get("p_value"),        get("p_error"),          get("log10_p"), get("z"),
           get("z_error"),      get("p_asymptotic"),   get("p_local"),          get("z_local"), get("trials_factor"),
           long(get("n_toys")), long(get("n_failed")), numbers.rows("best").at(0)};
}

inline Scan load_scan(const std::string &path)
{
   const Columns tree(path, "scan/points", "q", "a scan");
   Scan scan{tree.rows("axis"), tree["q"], tree["z"], tree["log_p"], tree["relative_error"], tree["z_expected"]};
   for (std::size_t point = 0; point < scan.p.size(); ++point) {
      scan.p[point] = std::exp(scan.p[point]);
      scan.p_error.at(point) *= scan.p[point];
   }
   return scan;
}

inline Expected load_expected(const std::string &path)
{
   const Columns numbers(path, "summary/numbers", "power_3", "an expected significance");
   auto get = [&](const char *name) { return numbers[name].at(0); };
   const Band band{get("z_minus2"), get("z_minus1"), get("z"), get("z_plus1"), get("z_plus2")};
   return {get("z"), get("z_error"), band, get("power_3"), get("power_5")};
}

inline Limits load_limits(const std::string &path)
{
   const Columns tree(path, "limit/points", "limit", "limits");
   Limits limits{tree.rows("axis"), tree["limit"], tree["limit_error"], tree["asymptotic_limit"], {}};
   for (const auto &row : tree.rows("expected"))
      limits.expected.push_back({row.at(0), row.at(1), row.at(2), row.at(3), row.at(4)});
   return limits;
}

inline void write(const std::string &path, const std::string &bytes)
{
   if (!std::ofstream(path, std::ios::binary).write(bytes.data(), bytes.size()).flush())
      throw std::runtime_error("cannot write " + path + ": " + strerror(errno) + ".");
}

struct Scratch {
   std::string path;
   explicit Scratch(const std::string &ending = "")
   {
      TString name = "roosig";
      FILE *file = gSystem->TempFileName(name, nullptr, ending.c_str());
      if (!file)
         throw std::runtime_error("roosig cannot make a temporary file.");
      fclose(file);
      path = name.Data();
   }
   ~Scratch() { std::remove(path.c_str()); }
};

// A file, or a workspace in memory.
struct Model {
   std::string path;
   std::shared_ptr<Scratch> copy;

   Model(const char *file) : path(file) {}
   Model(const std::string &file) : path(file) {}
   Model(const RooWorkspace &workspace) : Model(&workspace) {}
   Model(const RooWorkspace *workspace) : copy(std::make_shared<Scratch>())
   {
      if (!workspace)
         throw std::runtime_error("the RooWorkspace is a null pointer.");
      TDirectory::TContext keepDirectory;
      path = copy->path;
      TMemFile memory("roosig_workspace", "RECREATE");
      memory.WriteTObject(workspace);
      memory.Write();
      std::string bytes(memory.GetEND(), '\0');
      memory.CopyTo(bytes.data(), bytes.size());
      write(path, bytes);
   }
};

// No shell sees the arguments, so spaces and quotes in them stay as they are.
inline void command(const std::string &verb, const Options &options, const std::string &file)
{
   const char *program = gSystem->Getenv("ROOSIG");
   Options words{program ? program : "roosig", verb};
   words.insert(words.end(), options.begin(), options.end());
   words.insert(words.end(), {"--", file});
   std::vector<char *> arguments;
   for (auto &word : words)
      arguments.push_back(word.data());
   arguments.push_back(nullptr);
   pid_t child;
   int status = -1;
   fflush(nullptr);
   if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ))
      throw std::runtime_error("cannot start " + words[0] + ". Put it on PATH, or set ROOSIG to its path.");
   while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
   }
   if (status)
      throw std::runtime_error("roosig " + verb + " failed; its message is above.");
}

template <class Numbers>
Numbers run(const std::string &verb, const Model &model, Options options, const std::string &output,
            Numbers (*read)(const std::string &))
{
   Scratch scratch;
   const std::string path = output.empty() ? scratch.path : output;
   options.insert(options.end(), {"--output", path});
   command(verb, options, model.path);
   return read(path);
}

// With an empty scan, the points are those of --points among the options, of a patchset or of a series.
inline Options with_scan(const std::string &scan, Options options)
{
   if (!scan.empty())
      options.insert(options.begin(), {"--scan", scan});
   return options;
}

inline Result local(const Model &model, const Options &options = {}, const std::string &output = "")
{
   return run("local", model, options, output, load);
}

inline Result
global(const Model &model, const std::string &scan, const Options &options = {}, const std::string &output = "")
{
   return run("global", model, with_scan(scan, options), output, load);
}

inline Scan
scan(const Model &model, const std::string &scan, const Options &options = {}, const std::string &output = "")
{
   return run("scan", model, with_scan(scan, options), output, load_scan);
}

inline Expected
expected(const Model &model, const std::string &signal, Options options = {}, const std::string &output = "")
{
   options.insert(options.begin(), {"--signal", signal});
   return run("expected", model, options, output, load_expected);
}

inline Limits limit(const Model &model, const Options &options = {}, const std::string &output = "")
{
   return run("limit", model, options, output, load_limits);
}

inline void plot(const std::string &result, const Options &options = {})
{
   command("plot", options, result);
}

// "export" is a word of C++.
inline void export_tables(const std::string &result, const Options &options)
{
   command("export", options, result);
}

} // namespace roosig

#endif
