// The files that a run writes.
#pragma once

#include "text.hpp"

namespace examples {

/// An empty path stands for none.
struct Files {
  std::string save, resume, load, log;
  bool overwrite = false;
};

/// Refuses, before any training, a checkpoint that cannot be written or would replace a file unasked, and a
/// checkpoint or log that would destroy another file of the run, however its path is spelled. An input is a
/// file or a folder.
void check_outputs(const Files& files, const Strings& inputs);

/// Whether it is a regular file with something in it to lose.
bool has_contents(const std::string& path);

/// Makes an empty file NAME.safetensors, or NAME-2.safetensors and so on, that no other run has. It is in the
/// current folder, or in the temporary one if that is read-only.
std::string claim_fresh_checkpoint(const std::string& name);

}  // namespace examples
