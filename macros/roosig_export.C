// A result file as tables for HEPData, or as CSV. The options are those of `roosig export`.
//
//    root -b -q 'roosig_export.C("result.root", {"--hepdata", "submission"})'
#include "roosig.h"

void roosig_export(const std::string &result, const roosig::Options &options)
{
   roosig::export_tables(result, options);
}
