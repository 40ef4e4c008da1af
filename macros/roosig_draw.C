// Draws the histograms of a result file on one canvas, and saves that if a picture is named.
//
//    root 'roosig_draw.C("result.root", "result.pdf")'
#include "roosig.h"

#include <TCanvas.h>
#include <TH1.h>

#include <map>
#include <sstream>

void roosig_draw(const std::string &result, const std::string &picture = "")
{
   auto file = roosig::open(result);
   std::vector<TH1 *> histograms;
   std::vector<std::string> names{"summary/headline"};
   if (auto *figures = file->GetDirectory("figures")) {
      // A kind of figure with a panel for each of many channels or signal points would crowd out the others.
      const std::size_t mostPanels = 4;
      std::map<std::string, std::vector<std::string>> kinds;
      for (auto *key : *figures->GetListOfKeys()) {
         const std::string name = key->GetName();
         kinds[name.substr(0, name.find('_'))].push_back("figures/" + name);
      }
      for (const auto &[kind, panels] : kinds)
         if (panels.size() <= mostPanels)
            names.insert(names.end(), panels.begin(), panels.end());
   } else {
      names.push_back("scan/significance");
   }
   names.insert(names.end(), {"toys/q_distribution", "curves/p_toys", "curves/p_plain_toys", "curves/p_gp",
                              "curves/trials_toys", "curves/trials_plain_toys", "curves/trials_gp",
                              "curves/trials_gross_vitells", "field/covariance"});
   for (const auto &name : names)
      if (auto *histogram = file->Get<TH1>(name.c_str()))
         histograms.push_back(histogram);
   auto *canvas = new TCanvas(TString::Format("roosig_%p", (void *)histograms[0]), result.c_str(), 1400, 1000);
   canvas->DivideSquare(histograms.size());
   for (std::size_t place = 0; place < histograms.size(); ++place) {
      canvas->cd(place + 1)->SetMargin(0.13, 0.13, 0.11, 0.1);
      histograms[place]->DrawCopy(histograms[place]->GetOption());
   }
   canvas->cd();
   if (picture.empty())
      return;
   // SaveAs would expand $, ~ and % in the name, so it gets a plain one with the same ending.
   const auto dot = picture.find_last_of("./");
   const std::string ending = dot == std::string::npos || picture[dot] == '/' ? "" : picture.substr(dot);
   if (ending == ".root" && std::ifstream(picture))
      throw std::runtime_error(picture + " is not a picture, so it is not replaced.");
   roosig::Scratch scratch(ending);
   canvas->SaveAs(scratch.path.c_str());
   std::ostringstream bytes;
   if (!(bytes << std::ifstream(scratch.path, std::ios::binary).rdbuf()))
      throw std::runtime_error("ROOT cannot draw " + picture + ".");
   roosig::write(picture, bytes.str());
}
