// The significance to expect of a signal. The options are those of `roosig expected`.
//
//    root -b -q 'roosig_expected.C("ws.root", "mu=1", {"--prefit"})'
#include "roosig.h"

// In C++, roosig::expected takes the same arguments and returns the numbers. ROOT would take them for an exit code here.
void roosig_expected(const roosig::Model &model, const std::string &signal, const roosig::Options &options = {},
                     const std::string &output = "")
{
   roosig::expected(model, signal, options, output);
}
