// A checkpoint is a model's file with more tensors and metadata, all under names that start with `weft.`.
#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/nn/serialization.hpp>
#include <weft/random.hpp>
#include <weft/reductions.hpp>

#include "engine/src/system/atomic_file.hpp"
#include "engine/src/tensor/op.hpp"
#include "nn/src/files/loading.hpp"
#include "nn/src/files/safetensors.hpp"
#include "nn/src/files/unfilled.hpp"
#include "nn/src/optim/optimizer_state.hpp"

#include <charconv>
#include <cmath>
#include <unordered_map>

namespace weft::nn {

using namespace detail;

namespace {

constexpr std::int64_t format_version = 1;
constexpr std::string_view reserved_prefix = "weft.";
constexpr const char* version_key = "weft.checkpoint";
constexpr const char* scheduled_key = "weft.scheduled";

bool is_reserved(const std::string& key) { return key.starts_with(reserved_prefix); }

template <class Map>
void check_unreserved(const Map& map) {
  for (const auto& [key, value] : map) {
    check(!is_reserved(key), "expected keys that do not start with '{}', but got '{}'", reserved_prefix, key);
  }
}

std::string group_key(std::size_t group, std::string_view option) {
  return fmt::format("weft.group.{}.{}", group, option);
}

std::string state_key(const std::string& parameter, const std::string& part) {
  return fmt::format("weft.state.{}.{}", parameter, part);
}

struct Contents {
  TensorMap tensors;
  Metadata metadata;
};

// Refuses a model with no weights, or with unfilled or NaN ones, as saving it could overwrite a good file.
Contents contents_of(const Module& module, Metadata metadata) {
  check_unreserved(metadata);
  StoredModel model = stored_model(module);
  check(!model.tensors.empty(), "expected a model with weights, but it has none; name them in its members()");
  const NoGrad no_grad;
  for (const auto& [name, x] : model.tensors) {
    check(!is_unfilled(x), "expected weights with values, but '{}' was made under SkipInit and never filled",
          name);
    check(!model.parameters.contains(name) || x.numel() == 0 || !std::isnan(max(x).item<double>()),
          "expected weights without NaN, but '{}' has one, so nothing is stored; go back to the last save "
          "with a lower rate or clipped gradients, or to study these weights, use save_tensors",
          name);
  }
  for (const auto& [name, value] : model.settings) metadata[std::string(setting_prefix) + name] = value;
  return {std::move(model.tensors), std::move(metadata)};
}

// The optimizer's state goes by the model's names, so the order of its parameters does not matter.
class ParameterNames {
 public:
  explicit ParameterNames(const Module& model) {
    for (const auto& [name, parameter] : model.named_parameters()) names_[&parameter.impl()] = name;
  }

  const std::string& of(const Tensor& parameter) const {
    const auto found = names_.find(&parameter.impl());
    check(found != names_.end(),
          "expected an optimizer of the model's parameters, but it has another of shape {}",
          parameter.shape());
    return found->second;
  }

 private:
  std::unordered_map<const TensorImpl*, std::string> names_;
};

LoadResult load_from(const SafetensorsReader& file, Module& model, const LoadOptions& options) {
  const bool is_checkpoint = file.header().metadata.contains(version_key);
  std::vector<OfferedWeight> offers;
  for (const auto& entry : file.header().tensors) {
    const std::string& key = entry.first;
    if (is_checkpoint && is_reserved(key)) continue;
    offers.push_back({.key = key,
                      .shape = [&] { return file.shape_of(key); },
                      .read = [&](const Tensor& destination) { return file.read(key, destination); }});
  }
  Metadata settings;
  for (const auto& [key, value] : file.header().metadata) {
    if (key.starts_with(setting_prefix)) settings[key.substr(setting_prefix.size())] = value;
  }
  return load_weights(stored_model(model), offers, settings, options);
}

const std::string& read_text(const SafetensorsReader& file, const std::string& key) {
  const auto found = file.header().metadata.find(key);
  check(found != file.header().metadata.end(), "expected '{}' in the checkpoint, but it is missing", key);
  return found->second;
}

template <class T>
T read_value(const SafetensorsReader& file, const std::string& key) {
  const std::string& text = read_text(file, key);
  if constexpr (std::same_as<T, bool>) {
    check(text == "true" || text == "false", "expected true or false as '{}', but got '{:.200}'", key, text);
    return text == "true";
  } else if constexpr (std::same_as<T, double>) {
    const std::optional<double> value = parse_real(text);
    if (!value) refuse("expected a number as '{}', but got '{:.200}'", key, text);
    return *value;
  } else {
    T value{};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    check(error == std::errc() && stop == end, "expected a number as '{}', but got '{:.200}'", key, text);
    return value;
  }
}

std::int64_t read_count(const SafetensorsReader& file, const std::string& key) {
  const auto count = read_value<std::int64_t>(file, key);
  check(count >= 0 && count < INT64_MAX / 2, "expected a count as '{}', but got {}", key, count);
  return count;
}

TensorMap read_moments(const SafetensorsReader& file, const std::string& name, const Tensor& parameter,
                       const std::vector<std::string>& parts) {
  TensorMap moments;
  for (const std::string& part : parts) {
    const std::string key = state_key(name, part);
    const Tensor& moment = moments[part] = file.read(key);
    check_shape(moment, parameter.shape(), key.c_str());
    check_floating(moment, key.c_str());
  }
  return moments;
}

// A custom rule's tensors may be anything, so the file lists them.
TensorMap read_custom_state(const SafetensorsReader& file, const std::string& name) {
  TensorMap tensors;
  const std::int64_t count = read_count(file, state_key(name, "keys"));
  for (std::int64_t i = 0; i < count; ++i) {
    const std::string part = read_text(file, state_key(name, fmt::format("key.{}", i)));
    check(!tensors.contains(part), "expected distinct keys in the state of '{}', but '{:.200}' is repeated",
          name, part);
    tensors[part] = file.read(state_key(name, part));
  }
  return tensors;
}

ParameterGroup read_group(const SafetensorsReader& file, const OptimizerState& current, std::size_t index,
                          const ParameterNames& names) {
  ParameterGroup group{.options = current.defaults, .update = current.groups[index].update};
  for (RuleOption& option : group.options) {
    const std::string key = group_key(index, option.name);
    option.value = option.is_flag ? read_value<bool>(file, key) : read_value<double>(file, key);
  }
  const std::vector<std::string> moments = checked_moments(current.rule, group.options);

  const std::vector<ParameterState>& members = current.groups[index].members;
  const std::int64_t size = read_count(file, group_key(index, "size"));
  check(size == std::ssize(members), "expected {} parameters in group {}, but the checkpoint has {}",
        members.size(), index, size);
  for (const ParameterState& member : members) {
    const std::string& name = names.of(member.parameter);
    const std::int64_t stored_index = read_count(file, state_key(name, "group"));
    check(std::cmp_equal(stored_index, index), "expected '{}' in group {}, but the checkpoint has it in {}",
          name, index, stored_index);
    ParameterState state{member.parameter, member.parameter.dtype(), cpu_device(),
                         read_count(file, state_key(name, "step"))};
    if (current.rule.is_custom()) {
      state.tensors = read_custom_state(file, name);
      state.dtype = read_value<bool>(file, state_key(name, "float64")) ? DType::float64 : DType::float32;
    } else if (state.steps > 0) {
      state.tensors = read_moments(file, name, member.parameter, moments);
    }
    group.members.push_back(std::move(state));
  }
  return group;
}

}  // namespace

void save(const std::filesystem::path& path, const Module& model, const Metadata& metadata) {
  const Op op("nn::save");
  const Contents contents = contents_of(model, metadata);
  save_tensors(path, contents.tensors, contents.metadata);
}

LoadResult load(const std::filesystem::path& path, Module& model, const LoadOptions& options) {
  const Op op("nn::load");
  return load_from(SafetensorsReader(path), model, options);
}

std::vector<std::byte> serialize(const Module& model, const Metadata& metadata) {
  const Op op("nn::serialize");
  const Contents contents = contents_of(model, metadata);
  return safetensors_bytes(contents.tensors, contents.metadata);
}

LoadResult deserialize(std::span<const std::byte> bytes, Module& model, const LoadOptions& options) {
  const Op op("nn::deserialize");
  return load_from(SafetensorsReader(bytes), model, options);
}

void save_checkpoint(const std::filesystem::path& path, const Module& model,
                     const optim::Optimizer& optimizer, const Metadata& metadata) {
  const Op op("nn::save_checkpoint");
  Contents contents = contents_of(model, metadata);
  TensorMap& tensors = contents.tensors;
  Metadata& entries = contents.metadata;
  check_unreserved(tensors);

  // fmt prints a double with just the digits that read back exactly.
  auto put = [&](const std::string& key, const auto& value) { entries[key] = fmt::format("{}", value); };
  const OptimizerState& state = optimizer.impl();
  const RandomState random = get_rng_state();
  put(version_key, format_version);
  put("weft.random.seed", random.seed);
  put("weft.random.stream", random.stream);
  put("weft.optimizer", state.rule.name);
  put("weft.steps", state.steps);
  if (state.schedule || state.awaits_schedule) put(scheduled_key, true);
  put("weft.groups", state.groups.size());

  const ParameterNames names(model);
  for (std::size_t index = 0; index < state.groups.size(); ++index) {
    const ParameterGroup& group = state.groups[index];
    for (const RuleOption& option : group.options) {
      if (option.is_flag) {
        put(group_key(index, option.name), option.value != 0);
      } else {
        put(group_key(index, option.name), option.value);
      }
    }
    put(group_key(index, "size"), group.members.size());
    for (const ParameterState& member : group.members) {
      const std::string& name = names.of(member.parameter);
      put(state_key(name, "group"), index);
      put(state_key(name, "step"), member.steps);
      const bool is_custom = state.rule.is_custom();
      std::int64_t count = 0;
      for (const auto& [part, x] : member.tensors) {
        // A first step that ran out of memory may have left moments behind.
        if (!x.defined() || (member.steps == 0 && !is_custom)) continue;
        check(tensors.emplace(state_key(name, part), x).second,
              "expected distinct names for the optimizer's state, but '{}' is repeated",
              state_key(name, part));
        if (is_custom) put(state_key(name, fmt::format("key.{}", count++)), part);
      }
      if (!is_custom) continue;
      put(state_key(name, "keys"), count);
      put(state_key(name, "float64"), member.dtype == DType::float64);
    }
  }
  save_tensors(path, tensors, entries);
}

Metadata load_checkpoint(const std::filesystem::path& path, Module& model, optim::Optimizer& optimizer) {
  const Op op("nn::load_checkpoint");
  const SafetensorsReader file(path);
  Metadata metadata = file.header().metadata;
  check(metadata.contains(version_key), "expected a checkpoint, but '{}' holds only weights; use nn::load",
        utf8_of(path));
  const std::int64_t version = read_count(file, version_key);
  check(version == format_version, "expected checkpoint version {}, but got {}, which needs another Weft",
        format_version, version);

  OptimizerState& state = optimizer.impl();
  const std::string_view rule = read_text(file, "weft.optimizer");
  check(rule == state.rule.name, "expected the state of {}, but the checkpoint has that of {:.200}",
        state.rule.name, rule);
  const std::int64_t group_count = read_count(file, "weft.groups");
  check(group_count == std::ssize(state.groups), "expected {} parameter groups, but the checkpoint has {}",
        state.groups.size(), group_count);

  const ParameterNames names(model);
  std::vector<ParameterGroup> groups;
  groups.reserve(state.groups.size());
  for (std::size_t index = 0; index < state.groups.size(); ++index) {
    groups.push_back(read_group(file, state, index, names));
  }
  const std::int64_t steps = read_count(file, "weft.steps");
  const RandomState random{read_value<std::uint64_t>(file, "weft.random.seed"),
                           read_value<std::uint64_t>(file, "weft.random.stream")};
  const bool was_scheduled = metadata.contains(scheduled_key) && read_value<bool>(file, scheduled_key);

  // The last thing that can refuse, and the first that changes anything.
  load_from(file, model, {});
  state.groups = std::move(groups);
  state.steps = steps;
  state.awaits_schedule = was_scheduled && !state.has_chosen_schedule;
  set_rng_state(random);
  std::erase_if(metadata, [](const auto& entry) { return is_reserved(entry.first); });
  return metadata;
}

}  // namespace weft::nn
