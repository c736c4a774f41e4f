// Models and checkpoints as safetensors files. A refused load changes nothing.
#pragma once

#include <weft/nn/module.hpp>
#include <weft/optim/optimizer.hpp>
#include <weft/safetensors.hpp>

#include <cstddef>
#include <span>
#include <vector>

namespace weft::nn {

/// Stores the model's weights, buffers and settings. A model without weights, or with NaN among them, is
/// refused, here and in a checkpoint, so that it cannot replace a good file.
void save(const std::filesystem::path& path, const Module& model, const Metadata& metadata = {});

/// Loads the weights of a file from `save`, `save_checkpoint` or PyTorch.
LoadResult load(const std::filesystem::path& path, Module& model, const LoadOptions& options = {});

/// The bytes that `save` would write.
[[nodiscard]] std::vector<std::byte> serialize(const Module& model, const Metadata& metadata = {});

/// As `load`, from a file's bytes in memory, at any alignment. The model keeps a copy of the values.
LoadResult deserialize(std::span<const std::byte> bytes, Module& model, const LoadOptions& options = {});

/// Stores all that an exact resume needs: the model, the optimizer's state and options, and the random state.
/// `load_metadata` reads the metadata without a model. Keys that start with `weft.` are reserved.
void save_checkpoint(const std::filesystem::path& path, const Module& model,
                     const optim::Optimizer& optimizer, const Metadata& metadata = {});

/// Restores all that, into an optimizer of the same kind with the same groups, and gives the metadata.
Metadata load_checkpoint(const std::filesystem::path& path, Module& model, optim::Optimizer& optimizer);

}  // namespace weft::nn
