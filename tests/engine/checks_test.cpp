// What a user's layer refuses with: public headers only.
#include <weft/weft.hpp>

#include "tests/support/catch.hpp"

using namespace weft;
using namespace weft::checks;

TEST_CASE("a refusal names the outermost op and shows values of each kind") {
  const Op outer("mine");
  const Op inner("helper");
  CHECK_THROWS_WITH(refuse("{} {} {} {} {} {} {} {{}}", Shape{2, 3}, DType::int64, 0.1F, -7, true, "text",
                           std::string("more")),
                    "mine: [2, 3] int64 0.1 -7 true text more {}");
  CHECK_THROWS_WITH(ones({2}) + ones({3}), mentions("mine: "));
  CHECK_NOTHROW(check(true, "unseen {}", 1));
}

TEST_CASE("a message that does not fit its values is still given") {
  CHECK_THROWS_WITH(check(false, "pass {1, 2}, not {}"), "pass {1, 2}, not {}");
}

TEST_CASE("check_all refuses one false element, also in a traced step") {
  CHECK_NOTHROW(check_all(ones({0}) < 0, "none to fail"));
  CHECK_THROWS_WITH(check_all(arange(3) < 2, "expected all below {}", 2), "expected all below 2");
  CHECK_THROWS_WITH(check_all(ones({3}), "unseen"), mentions("expected boolean"));

  auto step = [](const Tensor& tokens, const std::vector<Tensor>& state) {
    check_all(tokens < 30, "expected tokens below {}", 30);
    return ScanStep{.output = tokens + state[0], .state = {tokens}};
  };
  auto run = [&](std::int64_t length) {
    const PackedSequence x(unsqueeze(to(arange(length), DType::float32), 1), {length});
    return scan(step, x, {zeros({1, 1})}, {.parallel = true});
  };
  CHECK_NOTHROW(run(30));
  CHECK_THROWS_WITH(run(31), mentions("expected tokens below 30"));
}
