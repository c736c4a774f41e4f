#include "sound.hpp"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <numeric>
#include <set>
#include <sndfile.hh>

#include "../common/text.hpp"

namespace examples {

std::vector<float> read_sound(const std::string& path) {
  SndfileHandle file(path);
  if (file.error() != SF_ERR_NO_ERROR) {
    throw std::runtime_error(
        fmt::format("cannot read {} as sound: {}", path, split(file.strError(), '\n')[0]));
  }
  if (file.samplerate() != sample_rate) {
    throw std::runtime_error(fmt::format("{}: expected a sample rate of {} Hz, but got {} Hz", path,
                                         sample_rate, file.samplerate()));
  }
  // A header's length may be missing or wrong, so the file is read to its end, a block at a time.
  constexpr std::int64_t block_frames = 4096;
  const std::int64_t channels = file.channels();
  std::vector<float> block(block_frames * channels);
  std::vector<float> samples;
  while (const std::int64_t frames = file.readf(block.data(), block_frames)) {
    for (const float* frame = block.data(); frame < block.data() + frames * channels; frame += channels) {
      samples.push_back(std::accumulate(frame, frame + channels, 0.0F) / static_cast<float>(channels));
      if (!(std::abs(samples.back()) < 100)) {
        throw std::runtime_error(
            fmt::format("{}: expected samples from -1 to 1, but got {}", path, samples.back()));
      }
    }
    if (std::ssize(samples) > longest_sound_in_minutes * 60 * sample_rate) {
      throw std::runtime_error(
          fmt::format("{}: expected at most {} minutes of sound", path, longest_sound_in_minutes));
    }
  }
  if (samples.empty()) throw std::runtime_error(path + " has no samples");
  return samples;
}

std::vector<SpokenDigit> read_spoken_digits(const std::string& folder) {
  if (!std::filesystem::is_directory(path_of(folder))) throw std::runtime_error(folder + " is not a folder");
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_of(folder))) {
    const bool is_hidden = name_of(entry.path().filename()).starts_with('.');
    if (!is_hidden && lower_case(name_of(entry.path().extension())) == ".wav") files.insert(entry.path());
  }
  const auto is_number = [](const std::string& text, std::size_t most_digits) {
    return has_only(text, "0123456789") && text.size() <= most_digits;
  };
  std::vector<SpokenDigit> recordings;
  for (const std::filesystem::path& file : files) {
    const Strings parts = split(name_of(file.stem()), '_');
    if (parts.size() < 3 || !is_number(parts.front(), 1) || !is_number(parts.back(), 18)) {
      throw std::runtime_error(name_of(file) +
                               ": expected a name like 7_theo_12.wav: digit, speaker and take");
    }
    recordings.push_back({read_sound(name_of(file)), std::stoll(parts.front()), std::stoll(parts.back())});
  }
  return recordings;
}

}  // namespace examples
