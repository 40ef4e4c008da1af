// The global significance of a workspace in a file or in memory. The options are those of `roosig global`.
//
//    root -b -q 'roosig_global.C("ws.root", "m=105:155:101", {"--seed", "1"}, "result.root")'
#include "roosig.h"

// In C++, roosig::global takes the same arguments and returns the numbers. ROOT would take them for an exit code here.
void roosig_global(const roosig::Model &model, const std::string &scan, const roosig::Options &options = {},
                   const std::string &output = "")
{
   roosig::global(model, scan, options, output);
}
