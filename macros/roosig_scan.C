// The local significance at each point of a scan. The options are those of `roosig scan`.
//
//    root -b -q 'roosig_scan.C("ws.root", "m=105:155:101", {"--method", "toys"}, "scan.root")'
#include "roosig.h"

// In C++, roosig::scan takes the same arguments and returns the numbers. ROOT would take them for an exit code here.
void roosig_scan(const roosig::Model &model, const std::string &scan, const roosig::Options &options = {},
                 const std::string &output = "")
{
   roosig::scan(model, scan, options, output);
}
