// A function under check. Its results count as one long vector of numbers.
#pragma once

#include "ops/src/gradcheck/sandbox.hpp"

#include <exception>
#include <optional>
#include <random>

namespace weft::detail::gradient_check {

// The ways to run a backward pass, all of which must give the same gradients.
enum class BackwardMode : std::uint8_t {
  plain,
  again,     // a second time on one graph
  rescaled,  // from a negative multiple of the starting gradient, which is then divided out
  recorded,  // under create_graph
};

// The check's own random numbers, which are the same in every run.
class Draws {
 public:
  // From 0.5 to 1.5: never so small that an element would go unseen.
  double magnitude() { return 0.5 + static_cast<double>(engine_() >> 11) * 0x1p-53; }
  double with_sign() { return engine_() % 2 == 0 ? magnitude() : -magnitude(); }

 private:
  std::mt19937_64 engine_;  // NOLINT(bugprone-random-generator-seed)
};

// The gradient of each variable, undefined where none reaches it.
Tensors backpropagate(const Tensors& results, const Tensors& starts, const std::vector<StandIn*>& variables,
                      const GradOptions& options);

class Subject {
 public:
  // Gives floating tensors. They need a graph only where it is asked for.
  using Function = std::function<Tensors(bool with_graph)>;

  // Without `result_names`, the results are called outputs, and numbered.
  Subject(Sandbox& sandbox, Function function, std::vector<StandIn*> variables,
          std::vector<std::string> result_names = {});

  const std::vector<StandIn*>& variables() const { return variables_; }

  // Where the variables are: at the caller's values, or a little to one side of them. Side 1 is away from
  // zero, and so keeps signs; side -1 is the opposite.
  const Values& point(std::size_t variable) const { return point_[variable]; }
  void settle_at_side(int side);

  Tensors call();

  // The results at the point, or with some variables moved from it.
  struct Moved {
    std::size_t variable;
    Values values;
  };
  Values values(const std::vector<Moved>& moves = {});

  // The same, or nothing where the function refuses to go. `throw_refusal` then throws the latest such error.
  std::optional<Values> try_values(const std::vector<Moved>& moves = {});
  void throw_refusal() const;

  // Of the weighted sum of the results, at the point.
  Tensors gradients(const Values& weights, BackwardMode mode);

  // "output element [1, 0]"
  std::string describe_result(std::int64_t position) const;

 private:
  Tensors checked(Tensors results);

  Sandbox& sandbox_;
  Function function_;
  std::vector<StandIn*> variables_;
  std::vector<std::string> result_names_;
  std::optional<std::vector<Shape>> shapes_;  // of the first call's results
  std::vector<Values> point_;
  std::exception_ptr refusal_;
};

// How far an element moves for a step of 1. It grows with x, so that the step is not lost in rounding, but
// slowly, as the function may well vary as fast at 1e4 as at 1.
double step_scale_at(double x);

Shape coordinates(std::int64_t position, Shape shape);

}  // namespace weft::detail::gradient_check
