// What a file is when it is not safetensors: the index of a model's shards, or a mistake.
#pragma once

#include "nn/src/files/input.hpp"

#include <map>
#include <string>
#include <vector>

namespace weft::detail {

// The names of the tensors in each shard, by its file name. Empty for a file that is no such index.
std::map<std::string, std::vector<std::string>> read_shard_index(const Input& file);

// Refuses, by name, the kinds of file that people mistake for weights.
void refuse_other_formats(const Input& file);

}  // namespace weft::detail
