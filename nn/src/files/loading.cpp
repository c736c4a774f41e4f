#include "nn/src/files/loading.hpp"

#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/reductions.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"
#include "nn/src/files/unfilled.hpp"

#include <unordered_map>
#include <unordered_set>

namespace weft::detail {
namespace {

using Names = std::vector<std::string>;
using Matches = std::map<std::string, const OfferedWeight*>;

std::string listed(const char* label, const Names& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? fmt::format("\n  {}: ", label) : ", ") + item;
  return text;
}

bool are_same_values(const Tensor& a, const Tensor& b, DType dtype) {
  const Tensor left = to(a, dtype);
  const Tensor right = to(to(b, dtype), a.device());
  return equal(left, right) || allclose(left, right, {.rtol = 0, .atol = 0, .equal_nan = true});
}

// The writes of one load, which take effect together on `commit`. Values wait in memory until then, except
// those for a weight that `SkipInit` left unfilled. They go straight in, as it has nothing to lose.
class Transaction {
 public:
  Transaction() = default;
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    for (const Tensor& target : written_early_) target.impl().storage->set_unfilled(target.numel());
  }

  // The target if it may be written at once, and otherwise an undefined tensor.
  Tensor destination_for(const Tensor& target) {
    const bool is_skipped =
        is_wholly_unfilled(target) && target.is_contiguous() && target.device() == cpu_device();
    return is_skipped ? written_early_.emplace_back(target) : Tensor();
  }

  void add(const std::string& name, const Tensor& target, const Tensor& values) {
    const auto [first, is_new] = writes_.try_emplace(&target.impl(), Write{name, target, values});
    if (is_new) return order_.push_back(&first->second);
    check(are_same_values(first->second.values, values, target.dtype()),
          "expected the same values for '{}' and '{}', which the model ties, but they differ",
          first->second.name, name);
  }

  void commit() {
    for (const Write* write : order_) {
      const auto& [name, target, values] = *write;
      if (overlaps_itself(target)) rebind(target, allocate_like(target));
      if (!values.is_same(target)) copy_(target, values);
    }
    written_early_.clear();
  }

 private:
  struct Write {
    std::string name;
    Tensor target;
    Tensor values;
  };

  std::unordered_map<const TensorImpl*, Write> writes_;
  std::vector<const Write*> order_;
  std::vector<Tensor> written_early_;
};

// The offers that the model wants, by its names for them. The rest is noted in `result`.
Matches match_keys(const StoredModel& model, const std::vector<OfferedWeight>& offers,
                   const nn::LoadOptions& options, nn::LoadResult& result) {
  const TensorMap& targets = model.tensors;
  Matches matches;
  std::unordered_set<const TensorImpl*> supplied;
  for (const OfferedWeight& offer : offers) {
    const std::string name = options.rename ? options.rename(offer.key) : offer.key;
    if (options.rename && name.empty()) continue;
    if (!targets.contains(name)) {
      result.unexpected_keys.push_back(name);
      continue;
    }
    check(matches.emplace(name, &offer).second,
          "expected rename to give distinct names, but '{}' is repeated", name);
    supplied.insert(&targets.at(name).impl());
  }
  // Any one of a tied tensor's names supplies it.
  for (const auto& [name, target] : targets) {
    if (!supplied.contains(&target.impl()) && !model.optional.contains(name)) {
      result.missing_keys.push_back(name);
    }
  }
  return matches;
}

// The part of a name before its last dot, with that dot: `a.b.weight` belongs to `a.b.`.
std::string owner_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

// The model's name for each stored module. `rename` knows only tensors, so a module goes where they went.
std::map<std::string, std::string> renamed_modules(const Matches& matches) {
  std::map<std::string, std::string> modules;
  for (const auto& [name, offer] : matches) {
    std::string stored = offer->key;
    std::string own = name;
    // Up the tree, for as long as both names end alike.
    while (!stored.empty() && stored.substr(owner_of(stored).size()) == own.substr(owner_of(own).size())) {
      stored = owner_of(stored);
      own = owner_of(own);
      modules.emplace(stored, own);
      if (!stored.empty()) stored.pop_back();
      if (!own.empty()) own.pop_back();
    }
  }
  return modules;
}

Names differing_settings(const StoredModel& model, const Metadata& stored, const Matches& matches,
                         bool is_renamed) {
  const auto modules = renamed_modules(is_renamed ? matches : Matches());
  Names differences;
  for (const auto& [key, value] : stored) {
    const std::string owner = owner_of(key);
    if (is_renamed && !modules.contains(owner)) continue;
    const auto own = model.settings.find(is_renamed ? modules.at(owner) + key.substr(owner.size()) : key);
    if (own == model.settings.end() || own->second == value) continue;
    differences.push_back(
        fmt::format("{} (the model has {}, but the file {:.200})", own->first, own->second, value));
  }
  return differences;
}

}  // namespace

nn::LoadResult load_weights(const StoredModel& model, const std::vector<OfferedWeight>& offers,
                            const Metadata& settings, const nn::LoadOptions& options) {
  const NoGrad no_grad;
  const TensorMap& targets = model.tensors;
  nn::LoadResult result;
  const Matches matches = match_keys(model, offers, options, result);
  check(options.strict || !matches.empty() || (targets.empty() && offers.empty()),
        "expected at least one of the model's keys, but none matches; use the option rename:{}{}",
        listed("missing", result.missing_keys), listed("unexpected", result.unexpected_keys));

  Names misshapen;
  auto fits = [&](const std::string& name, const Shape& shape) {
    const Shape& expected = targets.at(name).shape();
    if (shape != expected) {
      misshapen.push_back(fmt::format("{} (expected {}, but got {})", name, expected, shape));
    }
    return shape == expected;
  };
  auto check_keys = [&] {
    std::string faults = listed("misshapen", misshapen);
    if (options.strict) {
      faults += listed("missing", result.missing_keys) + listed("unexpected", result.unexpected_keys);
    }
    check(faults.empty(), "expected the model's keys and shapes, but these differ:{}", faults);
  };

  // The shapes that a transform gives are known only once it has run.
  if (!options.transform) {
    for (const auto& [name, offer] : matches) fits(name, offer->shape());
    check_keys();
  }
  if (options.strict) {
    const Names differences = differing_settings(model, settings, matches, options.rename != nullptr);
    check(differences.empty(),
          "expected the settings that the weights were trained with, but these differ; make the model as it "
          "was, or if the change is meant, load with strict off:{}",
          listed("settings", differences));
  }

  Transaction transaction;
  for (const auto& [name, offer] : matches) {
    const Tensor& target = targets.at(name);
    check(!target.impl().storage->is_read_only(),
          "expected to write '{}', but it is a view of a const buffer or of a snapshot", name);
    const Tensor destination = transaction.destination_for(target);
    const Tensor values =
        options.transform ? options.transform(name, offer->read({})) : offer->read(destination);
    check(values.defined(), "expected transform to give a tensor for '{}', but got an undefined one", name);
    if (!fits(name, values.shape())) continue;
    if (destination.defined() && !values.is_same(destination)) copy_(destination, values);
    transaction.add(name, target, destination.defined() ? destination : values);
  }
  check_keys();
  transaction.commit();
  return result;
}

}  // namespace weft::detail
