#pragma once

#include <weft/random.hpp>

#include <vector>

namespace weft::detail {

// While it lives, this thread's random ops take the listed streams in order. Past the end of the list they
// draw as usual, and are added to it. So a second run with one list repeats the first, whatever other threads
// draw meanwhile.
class DrawLog {
 public:
  explicit DrawLog(std::vector<RandomState>& streams);
  ~DrawLog();
  DrawLog(const DrawLog&) = delete;
  DrawLog& operator=(const DrawLog&) = delete;

  RandomState next();
  std::size_t taken() const { return taken_; }

 private:
  std::vector<RandomState>& streams_;
  std::size_t taken_ = 0;
  DrawLog* outer_;
};

}  // namespace weft::detail
