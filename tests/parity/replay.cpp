// Reads the paths of sample files from standard input, runs each in Weft, and answers each with one line:
// "passed", "skipped REASON" or "failed REASON".
#include "sample.hpp"

#include <weft/error.hpp>

#include <algorithm>
#include <iostream>

namespace weft::parity {
namespace {

Replays all_replays() {
  Replays replays;
  for (const auto family :
       {math_replays, everyday_replays, mathematics_replays, shape_replays, network_replays, layer_replays,
        recurrent_replays, signal_replays, attention_replays, optimizer_replays}) {
    replays.merge(family());
  }
  return replays;
}

void replay(Sample& sample) {
  static const Replays replays = all_replays();
  if (!replays.contains(sample.op())) throw std::runtime_error("no replay for " + sample.op());
  const auto run = replays.at(sample.op());
  if (!sample.must_be_refused()) return sample.verify(run(sample));
  try {
    run(sample);
  } catch (const Error&) {
    return;
  }
  throw std::runtime_error("PyTorch refuses this call, but Weft accepts it");
}

std::string verdict(const std::string& path) {
  try {
    Sample sample(path);
    replay(sample);
    return "passed";
  } catch (const Skip& skip) {
    return std::string("skipped ") + skip.what();
  } catch (const std::exception& error) {
    std::string reason = error.what();
    std::replace(reason.begin(), reason.end(), '\n', ' ');
    return "failed " + reason;
  }
}

}  // namespace
}  // namespace weft::parity

int main() {
  // Each line is flushed, so that a crash is laid to the right sample.
  std::cout << std::unitbuf;
  for (std::string path; std::getline(std::cin, path);) std::cout << weft::parity::verdict(path) + '\n';
}
