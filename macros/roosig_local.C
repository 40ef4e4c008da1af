// The local significance of a workspace in a file or in memory. The options are those of `roosig local`.
//
//    root -b -q 'roosig_local.C("ws.root", {"--set", "m=125"})'
#include "roosig.h"

roosig::Result roosig_local(const std::string &file, const roosig::Options &options = {}, const std::string &output = "")
{
   return roosig::run("local", file, options, output);
}

roosig::Result roosig_local(const RooWorkspace &workspace, const roosig::Options &options = {}, const std::string &output = "")
{
   return roosig::run("local", workspace, options, output);
}
