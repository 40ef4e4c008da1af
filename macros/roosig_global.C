// The global significance of a workspace in a file or in memory. The options are those of `roosig global`.
//
//    root -b -q 'roosig_global.C("ws.root", "m=105:155:101", {"--seed", "1"}, "result.root")'
#include "roosig.h"

roosig::Result
roosig_global(const std::string &file, const std::string &scan, roosig::Options options = {}, const std::string &output = "")
{
   options.insert(options.begin(), {"--scan", scan});
   return roosig::run("global", file, options, output);
}

roosig::Result
roosig_global(const RooWorkspace &workspace, const std::string &scan, roosig::Options options = {}, const std::string &output = "")
{
   options.insert(options.begin(), {"--scan", scan});
   return roosig::run("global", workspace, options, output);
}
