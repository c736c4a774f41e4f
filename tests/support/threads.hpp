#pragma once

#include <weft/cpu.hpp>

namespace weft::test {

// Sets the number of threads until the end of the scope.
class Threads {
 public:
  explicit Threads(int count) { set_num_threads(count); }
  ~Threads() { set_num_threads(previous_); }

 private:
  int previous_ = num_threads();
};

}  // namespace weft::test
