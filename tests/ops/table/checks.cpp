#include "tests/ops/table/checks.hpp"

#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>
#include <weft/in_place.hpp>
#include <weft/random.hpp>
#include <weft/views.hpp>

#include "ops/src/twin.hpp"

#include <algorithm>
#include <cmath>
#include <random>

namespace weft::table {
namespace {

using Kind = Input::Kind;

void require(bool condition, const std::string& complaint) {
  if (!condition) throw std::logic_error(complaint);
}

void require_close(const Tensor& actual, const Tensor& expected, double tolerance, const std::string& what) {
  require(actual.shape() == expected.shape(),
          fmt::format("{} has shape {}, not {}", what, actual.shape(), expected.shape()));
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    require(std::abs(got[i] - wanted[i]) / (1 + std::abs(wanted[i])) <= tolerance,
            fmt::format("element {} of {} is {}, not {}", i, what, got[i], wanted[i]));
  }
}

double rounding(DType dtype) { return dtype == DType::float32 ? 1e-4 : 1e-10; }

using Layout = Tensor (*)(const Tensor&);

Tensor dense(const Tensor& x) { return x; }

// Column-major, with gaps and an offset, amid values that would show if they were read.
Tensor scattered(const Tensor& x) {
  Shape strides;
  std::int64_t span = 2;
  for (const std::int64_t size : x.shape()) {
    strides.push_back(span);
    span *= size + 1;
  }
  Tensor result =
      detail::alias(detail::filled({span + 1}, 1000, x.dtype(), x.device()), x.shape(), strides, 1);
  copy_(result, x);
  return result;
}

Tensor broadcast(const Tensor& x) {
  return x.dim() == 0 || x.numel() == 0 ? x : expand(narrow(x, 0, 0, 1), x.shape());
}

Tensor broadcast_then_copied(const Tensor& x) { return clone(broadcast(x)); }

// One way to run a sample.
struct Trial {
  const Row& row;
  const Sample& sample;
  DType dtype;
  Device device;
  Layout layout = dense;

  Call call() const {
    Call made{{}, sample.dims, sample.numbers, {.dtype = dtype, .device = device}};
    for (const Input& input : sample.inputs) {
      Tensor x = make(input, dtype, device, made.tensors.size());
      if (x.defined()) x = layout(x);
      if (input.kind == Kind::variable && is_floating_point(dtype)) x.requires_grad_();
      made.tensors.push_back(x);
    }
    return made;
  }

  Tensor run(const Call& made) const {
    manual_seed(7);
    return row.run(made);
  }

  Tensor start_for(const Tensor& value) const {
    return layout(make(real(value.shape()), value.dtype(), value.device(), 99));
  }

  // The value, and then a gradient for each variable.
  std::vector<Tensor> outcome(const Call& made, GradOptions options = {}) const {
    const Tensor value = run(made);
    std::vector<Tensor> results{value};
    if (!value.requires_grad()) return results;
    options.grad_outputs = {start_for(value)};
    const std::vector<Tensor> inputs = variables(made);
    if (options.retain_graph.value_or(false)) (void)grad(value, inputs, options);
    for (const Tensor& gradient : grad(value, inputs, options)) results.push_back(gradient);
    require_close(options.grad_outputs[0], start_for(value), 0, "the starting gradient, afterwards,");
    return results;
  }
  std::vector<Tensor> outcome() const { return outcome(call()); }

  // The gradients of a mix of the gradients, for each variable and for the starting gradient.
  std::vector<Tensor> second_outcome() const {
    const Call made = call();
    const Tensor value = run(made);
    const Tensor start = start_for(value).requires_grad_();
    std::vector<Tensor> inputs = variables(made);
    std::vector<Tensor> firsts = grad(value, inputs, {.grad_outputs = {start}, .create_graph = true});
    std::erase_if(firsts, [](const Tensor& first) { return !first.requires_grad(); });
    inputs.push_back(start);

    GradOptions options{.allow_unused = true};
    for (const Tensor& first : firsts) options.grad_outputs.push_back(start_for(first));
    std::vector<Tensor> seconds =
        firsts.empty() ? std::vector<Tensor>(inputs.size()) : grad(firsts, inputs, options);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!seconds[i].defined()) seconds[i] = zeros_like(inputs[i]);
    }
    return seconds;
  }

  static std::vector<Tensor> variables(const Call& made) {
    std::vector<Tensor> found = made.tensors;
    std::erase_if(found, [](const Tensor& x) { return !x.defined() || !x.requires_grad(); });
    return found;
  }

  bool is_differentiable() const {
    const Call made = call();
    return dtype == DType::float64 && !variables(made).empty() && is_floating_point(run(made).dtype());
  }

  std::int64_t rank() const {
    return std::max<std::int64_t>(sample.inputs.at(0).shape.size() + (row.adds_dim ? 1 : 0), 1);
  }

  // A GPU finds a bad index only after the op has returned, and so cannot name it.
  void require_refusal(const Call& made, const std::string& words, bool names_op = true) const {
    std::string message = "no refusal";
    std::string opening = names_op ? fmt::format("{}: ", row.name) : "";
    try {
      run(made);
      opening.clear();
      device.synchronize();
    } catch (const Error& error) {
      message = error.what();
      if (message.starts_with(opening) && message.find(words) != std::string::npos) return;
    }
    require(false, fmt::format("expected a refusal with \"{}\", but got: {}", words, message));
  }
};

void require_same(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, double tolerance) {
  require(actual.size() == expected.size(), "only one run has gradients");
  for (std::size_t i = 0; i < actual.size(); ++i) {
    require_close(actual[i], expected[i], tolerance,
                  i == 0 ? "the value" : fmt::format("gradient {}", i - 1));
  }
}

// What the gradient checks are given. They would pass over an infinite element, whose gradient must be 0
// here. And they refuse a result that depends on no input, as that of `zeros_like` does.
std::vector<Tensor> results_to_check(const Trial& trial, const Call& call) {
  using Tensors = std::vector<Tensor>;
  const Tensor result = trial.run(call);
  if (!result.requires_grad()) return {result, Trial::variables(call).front()};
  if (std::ranges::none_of(result.to_vector<double>(), [](double x) { return std::isinf(x); }))
    return {result};
  return {custom_op(
      "finite", {result}, [](const Tensors& in) { return where(abs(in[0]) == INFINITY, 0, in[0]); },
      [](const Tensor& gradient, const Tensors&, const Tensor&) { return Tensors{gradient}; })};
}

// Finite differences check the CPU. Other devices are held to its derivatives, which takes far fewer runs.
void first_derivatives(const Trial& trial) {
  if (trial.device != cpu_device() || !trial.is_differentiable()) return;
  const Call call = trial.call();
  const auto report = gradcheck([&] { return results_to_check(trial, call); }, call.tensors, {.rtol = 1e-5});
  require(static_cast<bool>(report), report.failure);
}

void second_derivatives(const Trial& trial) {
  if (!trial.is_differentiable()) return;
  if (trial.device != cpu_device()) {
    const Trial on_cpu{trial.row, trial.sample, trial.dtype, cpu_device()};
    return require_same(trial.second_outcome(), on_cpu.second_outcome(), rounding(trial.dtype));
  }
  const Call call = trial.call();
  const auto report =
      gradgradcheck([&] { return results_to_check(trial, call); }, call.tensors, {.rtol = 1e-5});
  require(static_cast<bool>(report), report.failure);
}

void grad_modes(const Trial& trial) {
  const std::vector<Tensor> expected = trial.outcome();
  require_same(trial.outcome(trial.call(), {.create_graph = true}), expected, rounding(trial.dtype));
  require_same(trial.outcome(trial.call(), {.retain_graph = true}), expected, rounding(trial.dtype));
  const Call call = trial.call();
  const NoGrad no_grad;
  require_close(trial.run(call), expected[0], rounding(trial.dtype), "the value without gradients");
}

// A derivative may take short cuts where some inputs need no gradient.
void one_gradient_at_a_time(const Trial& trial) {
  const std::vector<Tensor> expected = trial.outcome();
  for (std::size_t kept = 1; kept < expected.size() && expected.size() > 2; ++kept) {
    const Call call = trial.call();
    const std::vector<Tensor> variables = Trial::variables(call);
    for (std::size_t i = 0; i < variables.size(); ++i) variables[i].requires_grad_(i + 1 == kept);
    require_same(trial.outcome(call), {expected[0], expected[kept]}, rounding(trial.dtype));
  }
}

void against_float64(const Trial& trial) {
  if (trial.dtype == DType::float64) return;
  const Trial exact{trial.row, trial.sample, DType::float64, trial.device};
  const std::vector<Tensor> actual = trial.outcome();
  Call widened = trial.call();
  widened.options.dtype = DType::float64;
  for (std::size_t i = 0; i < widened.tensors.size(); ++i) {
    Tensor& x = widened.tensors[i];
    const Kind kind = trial.sample.inputs[i].kind;
    if (kind != Kind::variable && kind != Kind::constant) continue;
    x = detail::unrecorded_copy(x, DType::float64).requires_grad_(x.requires_grad());
  }
  std::vector<Tensor> expected = exact.outcome(widened);
  if (trial.dtype == DType::float32) {
    const DType dtype = is_floating_point(expected[0].dtype()) ? DType::float32 : expected[0].dtype();
    require(actual[0].dtype() == dtype, fmt::format("the value is {}, not {}", actual[0].dtype(), dtype));
  }
  expected[0] = detail::unrecorded_copy(expected[0], actual[0].dtype());
  if (!trial.row.draws_by_dtype) require_same(actual, expected, rounding(DType::float32));
}

void strided_inputs(const Trial& trial) {
  auto outcome = [&](Layout layout) {
    return Trial{trial.row, trial.sample, trial.dtype, trial.device, layout}.outcome();
  };
  require_same(outcome(scattered), outcome(dense), rounding(trial.dtype));
  // Listed values and masks may have been chosen for differing.
  const bool is_free =
      std::ranges::all_of(trial.sample.inputs, [](const Input& x) { return x.values.empty(); });
  if (is_free) require_same(outcome(broadcast), outcome(broadcast_then_copied), rounding(trial.dtype));
}

void inputs_unchanged(const Trial& trial) {
  const Call used = trial.call();
  const Call fresh = trial.call();
  trial.outcome(used);
  for (std::size_t i = 0; i < used.tensors.size(); ++i) {
    if (used[i].defined()) require_close(used[i], fresh[i], 0, fmt::format("input {}", i));
  }
}

void negative_dims(const Trial& trial) {
  const std::int64_t count = trial.sample.dims.size();
  if (count == 0) return;
  const std::vector<Tensor> expected = trial.outcome();
  for (std::int64_t negated = 1; negated < (std::int64_t{1} << count); ++negated) {
    Call call = trial.call();
    for (std::int64_t i = 0; i < count; ++i) call.dims[i] -= ((negated >> i) & 1) * trial.rank();
    require_same(trial.outcome(call), expected, rounding(trial.dtype));
  }
}

void dims_out_of_range(const Trial& trial) {
  for (std::int64_t i = 0; i < trial.sample.dims.size(); ++i) {
    for (const std::int64_t dim : {trial.rank(), -trial.rank() - 1}) {
      Call call = trial.call();
      call.dims[i] = dim;
      trial.require_refusal(call, "dimension out of range");
    }
  }
}

void undefined_input(const Trial& trial) {
  Call call = trial.call();
  if (call.tensors.empty()) return;
  call.tensors[0] = {};
  trial.require_refusal(call, "undefined", false);  // the row itself may look at the tensor first
}

void against_twins(const Trial& trial) {
  const std::vector<Tensor> fused = trial.outcome();
  const detail::PlainTwins twins;
  require_same(fused, trial.outcome(), rounding(trial.dtype));
}

// On the CPU itself, that is a second run, which must give the same bits.
void against_cpu(const Trial& trial) {
  const std::vector<Tensor> actual = trial.outcome();
  require(actual[0].device() == trial.device, "the value is on another device");
  const DType dtype = is_floating_point(trial.dtype) ? trial.dtype : DType::float32;
  require_same(actual, Trial{trial.row, trial.sample, trial.dtype, cpu_device()}.outcome(),
               trial.device == cpu_device() ? 0 : rounding(dtype));
}

void mixed_devices(const Trial& trial) {
  if (trial.device == cpu_device() || trial.row.mixes_devices) return;
  for (std::size_t i = 1; i < trial.sample.inputs.size(); ++i) {
    Call call = trial.call();
    if (!call[i].defined()) continue;
    call.tensors[i] = make(trial.sample.inputs[i], trial.dtype, cpu_device(), i);
    trial.require_refusal(call, "device");
  }
}

struct Check {
  const char* name;
  void (*run)(const Trial&);
};

constexpr std::array checks{
    Check{"gradcheck", first_derivatives},
    Check{"gradgradcheck", second_derivatives},
    Check{"grad modes", grad_modes},
    Check{"one gradient at a time", one_gradient_at_a_time},
    Check{"against float64", against_float64},
    Check{"strided inputs", strided_inputs},
    Check{"inputs unchanged", inputs_unchanged},
    Check{"negative dims", negative_dims},
    Check{"dims out of range", dims_out_of_range},
    Check{"undefined input", undefined_input},
    Check{"against twins", against_twins},
    Check{"against the CPU", against_cpu},
    Check{"mixed devices", mixed_devices},
};

std::vector<DType> dtypes_of(const Row& row) {
  std::vector dtypes{DType::float64, DType::float32};
  if (row.dtypes != Dtypes::floats) dtypes.push_back(DType::int64);
  if (row.dtypes == Dtypes::all) dtypes.push_back(DType::boolean);
  return dtypes;
}

}  // namespace

Tensor make(const Input& input, DType dtype, Device device, std::uint32_t seed) {
  if (input.kind == Kind::none) return {};
  if (input.kind == Kind::index) dtype = DType::int64;
  if (input.kind == Kind::mask) dtype = DType::boolean;
  const bool is_position = input.kind == Kind::index || input.kind == Kind::mask;

  std::vector<double> values = input.values;
  // Scrambled, as neighbouring seeds would give evenly spaced values, whose sums tie.
  std::seed_seq scrambled{seed};
  std::minstd_rand generator(scrambled);
  while (std::ssize(values) < input.shape.numel()) {
    const double fraction = static_cast<double>(generator()) / std::minstd_rand::modulus;
    double value = static_cast<float>(input.low + fraction * (input.high - input.low));
    if (dtype == DType::int64) value = is_position ? std::floor(value) : std::ceil(value);
    values.push_back(dtype == DType::boolean ? std::round(fraction) : value);
  }
  return from_vector(values, input.shape, {.dtype = dtype, .device = device});
}

std::string failures(const Row& row, Device device) {
  std::string lines = row.samples.empty() ? fmt::format("{} has no samples\n", row.name) : "";
  auto attempt = [&](const std::string& what, const std::function<void()>& check) {
    try {
      check();
    } catch (const std::exception& error) {
      lines += fmt::format("{}, {}: {}\n", row.name, what, error.what());
    }
  };
  for (std::size_t i = 0; i < row.samples.size(); ++i) {
    for (const DType dtype : dtypes_of(row)) {
      const Trial trial{row, row.samples[i], dtype, device};
      for (const Check& check : checks) {
        attempt(fmt::format("sample {}, {}, {}", i, dtype, check.name), [&] { check.run(trial); });
      }
    }
  }
  for (const Refusal& refusal : row.refusals) {
    const Trial trial{row, refusal.sample, DType::float32, device};
    attempt("refusals", [&] { trial.require_refusal(trial.call(), refusal.words); });
  }
  return lines;
}

}  // namespace weft::table
