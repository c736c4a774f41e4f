#include <weft/autograd.hpp>
#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/ops/table/checks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/counting_backend.hpp"

#include <filesystem>
#include <fstream>
#include <set>

using namespace weft;
using namespace weft::table;

namespace {

// The free functions of a header, outside `detail`. Formatting starts just their declarations, among lines
// with a parenthesis, with a letter.
void add_declared_functions(const std::filesystem::path& header, std::set<std::string>& names) {
  std::ifstream file(header);
  bool in_detail = false;
  int line_number = 0;
  int opened_at = 0;
  for (std::string line; std::getline(file, line); ++line_number) {
    if (line.ends_with("detail {")) {
      in_detail = true;
      opened_at = line_number;
    }
    if (line.ends_with("// namespace detail")) in_detail = false;
    if (line == "}" && line_number - opened_at <= 2) in_detail = false;  // too short for a closing comment
    constexpr std::string_view attribute = "[[nodiscard]] ";
    if (line.starts_with(attribute)) line.erase(0, attribute.size());
    const std::size_t end = line.find('(');
    if (in_detail || end == std::string::npos || std::isalpha(line[0]) == 0) continue;
    if (line.starts_with("using ")) continue;
    const std::size_t start = line.rfind(' ', end) + 1;
    names.insert(line.substr(start, end - start));
  }
}

}  // namespace

TEST_CASE("every row passes on the CPU") {
  for (const Row& row : all_rows()) CHECK(failures(row, cpu_device()) == "");
}

TEST_CASE("every row passes on a second device, which has no fused kernels") {
  static test::CountingBackend backend;
  for (const Row& row : all_rows()) CHECK(failures(row, Device(backend)) == "");
  CHECK(backend.live_blocks == 0);
}

TEST_CASE("random graphs have the right first and second derivatives") {
  for (std::uint32_t seed = 0; seed < 150; ++seed) CHECK(random_graph_failure(seed, cpu_device()) == "");
}

TEST_CASE("the table has a row for each public op, and for nothing else") {
  std::set<std::string> declared;
  for (const auto& header : std::filesystem::directory_iterator(WEFT_OP_HEADERS)) {
    const std::string name = header.path().stem().string();
    if (name != "cpu" && name != "gradcheck") add_declared_functions(header, declared);
  }
  std::erase_if(declared, [](const std::string& name) { return name.starts_with("operator"); });
  declared.erase("to_string");

  std::set<std::string> missing = declared;
  for (const Row& row : all_rows()) {
    INFO(row.name);
    CHECK(declared.contains(row.name));
    missing.erase(row.name);
  }
  CHECK(missing == std::set<std::string>{});
}

TEST_CASE("a planted wrong derivative fails") {
  using Tensors = std::vector<Tensor>;
  static double slope = 0;
  const Row row{
      "square",
      [](const Call& c) {
        return custom_op(
            "square", c.tensors, [](const Tensors& x) { return x[0] * x[0]; },
            [](const Tensor& grad, const Tensors& x, const Tensor&) { return Tensors{grad * slope * x[0]}; });
      },
      {{{real({3})}}}};
  slope = 2;
  CHECK(failures(row, cpu_device()) == "");
  slope = 2.001;
  CHECK_THAT(failures(row, cpu_device()), mentions("float64, gradcheck: input 0"));
}

TEST_CASE("a planted derivative that cuts the graph fails") {
  using Tensors = std::vector<Tensor>;
  const Row row{"sine",
                [](const Call& c) {
                  return custom_op(
                      "sine", c.tensors, [](const Tensors& x) { return sin(x[0]); },
                      [](const Tensor& grad, const Tensors& x, const Tensor&) {
                        return Tensors{grad * cos(x[0].detach())};
                      });
                },
                {{{real({3})}}}};
  const std::string lines = failures(row, cpu_device());
  CHECK_THAT(lines, mentions(", gradgradcheck") && !mentions(", gradcheck"));
}

TEST_CASE("a planted dim that is compared before it is wrapped fails") {
  const Row row{"sum",
                [](const Call& c) { return sum(c.dims[0] == 1 ? c[0] * 2 : c[0], c.dims[0]); },
                {{{real({2, 3})}, {1}}}};
  CHECK_THAT(failures(row, cpu_device()), mentions("negative dims"));
}

TEST_CASE("a planted dim that is never refused fails") {
  const Row row{"sum", [](const Call& c) { return sum(c[0], (c.dims[0] + 4) % 2); }, {{{real({2, 3})}, {1}}}};
  CHECK_THAT(failures(row, cpu_device()), mentions("dims out of range") && !mentions("negative dims"));
}
