// A module's tree as text.
#include <weft/nn/module.hpp>

#include "engine/src/graph/leaf.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <ostream>
#include <typeinfo>
#include <unordered_set>

namespace weft::nn {
namespace {

using detail::TensorImpl;
using Kind = Members::Kind;

std::string type_name(const Module& module) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), &std::free);
  std::string name = demangled ? demangled.get() : "Module";
  name = name.substr(0, name.find('<'));
  return name.substr(name.rfind(':') + 1);
}

std::string with_commas(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (auto end = std::ssize(digits) - 3; end > 0; end -= 3) digits.insert(digits.begin() + end, ',');
  return digits;
}

bool is_frozen_in(const Module& owner, const Tensor& parameter) {
  return !parameter.requires_grad() && (detail::is_frozen(parameter) || owner.module_state().is_frozen);
}

void describe(const Module& module, const std::string& indent, std::unordered_set<const TensorImpl*>& seen,
              std::string& text) {
  text += type_name(module);
  if (const std::int64_t count = module.parameter_count(); count > 0) {
    text += fmt::format(" ({} parameter{})", with_commas(count), count == 1 ? "" : "s");
  }
  for (const auto& [name, kind, child, x] : Members::of(module)) {
    text += fmt::format("\n{}{}: ", indent, name);
    if (kind == Kind::child) {
      describe(*child, indent + "  ", seen, text);
      continue;
    }
    text += weft::to_string(x.shape());
    if (kind != Kind::parameter) text += " buffer";
    if (kind == Kind::parameter && is_frozen_in(module, x)) text += " frozen";
    if (!seen.insert(&x.impl()).second) text += " tied";
  }
}

}  // namespace

std::string to_string(const Module& module) {
  std::string text;
  std::unordered_set<const TensorImpl*> seen;
  describe(module, "  ", seen, text);
  return text;
}

std::ostream& operator<<(std::ostream& out, const Module& module) { return out << to_string(module); }

}  // namespace weft::nn
