#include "engine/src/tensor/op.hpp"
#include "ops/src/gradcheck/comparison.hpp"

#include <algorithm>
#include <ostream>

namespace weft {
namespace detail::gradient_check {
namespace {

constexpr std::string_view too_noisy = "the noise was too large to judge all of it";

std::string verdict_of(const Finding& finding) {
  if (finding.has_failed()) return "WRONG " + finding.failure.substr(0, finding.failure.find(':'));
  if (finding.is_noisy) return fmt::format("{}{}", too_noisy, finding.has_kink ? ", near a kink" : "");
  if (finding.has_kink) return "agrees, after a step off a kink";
  if (!finding.is_used) return "unused";
  if (finding.is_zero) return "agrees: zero, to within the noise";
  return finding.by_element ? "agrees, element by element" : "agrees, along random directions";
}

}  // namespace

GradcheckReport report_of(const std::vector<StandIn*>& variables, const std::vector<Finding>& findings,
                          const std::string& op) {
  GradcheckReport report{.op = op};
  std::string others;
  for (std::size_t i = 0; i < findings.size(); ++i) {
    const Finding& finding = findings[i];
    const std::string& name = variables[i]->name();
    report.lines.push_back({name, variables[i]->handle().shape(), verdict_of(finding)});
    if (!finding.has_failed()) continue;
    if (!report) {
      others += (others.empty() ? "\nalso wrong: " : ", ") + name;
      continue;
    }
    report.failure = fmt::format("{}, {}", name, finding.failure);
    if (finding.side != 0) report.failure += ", a little way off the given values";
    if (!finding.cause.empty()) report.failure += "\n" + finding.cause;
    if (!op.empty()) report.failure += fmt::format("\nthe derivative of the custom op '{}' is wrong", op);
  }
  report.failure += others;
  return report;
}

}  // namespace detail::gradient_check

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  std::size_t name_width = 0;
  std::size_t shape_width = 0;
  bool is_partial = false;
  for (const auto& [name, shape, verdict] : report.lines) {
    name_width = std::max(name_width, name.size());
    shape_width = std::max(shape_width, to_string(shape).size());
    is_partial |= verdict.starts_with(detail::gradient_check::too_noisy);
  }
  out << (report ? "the gradients agree" : report.failure);
  if (report && is_partial) out << ", as far as they could be judged";
  for (const auto& [name, shape, verdict] : report.lines) {
    out << fmt::format("\n  {:{}}  {:{}}  {}", name, name_width, to_string(shape), shape_width, verdict);
  }
  return out;
}

}  // namespace weft
