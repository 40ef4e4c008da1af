// The local significance of a workspace in a file or in memory. The options are those of `roosig local`.
//
//    root -b -q 'roosig_local.C("ws.root", {"--set", "m=125"})'
#include "roosig.h"

// In C++, roosig::local takes the same arguments and returns the numbers. ROOT would take them for an exit code here.
void roosig_local(const roosig::Model &model, const roosig::Options &options = {}, const std::string &output = "")
{
   roosig::local(model, options, output);
}
