// The observed and the expected CLs upper limits. The options are those of `roosig limit`.
//
//    root -b -q 'roosig_limit.C("ws.root", {"--scan", "m=105:155:21"}, "limits.root")'
#include "roosig.h"

// In C++, roosig::limit takes the same arguments and returns the numbers. ROOT would take them for an exit code here.
void roosig_limit(const roosig::Model &model, const roosig::Options &options = {}, const std::string &output = "")
{
   roosig::limit(model, options, output);
}
