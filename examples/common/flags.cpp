#include "flags.hpp"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "text.hpp"

namespace examples {
namespace {

template <class Number>
Number parse_number(const Flag& flag, const std::string& text, const char* kind) {
  Number number{};
  std::istringstream stream(text);  // Apple's libc++ has no `from_chars` for reals
  stream >> std::noskipws >> number;
  const auto real = static_cast<double>(number);
  if (stream && stream.eof() && real >= flag.range.min && real <= flag.range.max) {
    return number;
  }
  throw std::runtime_error(fmt::format("{}: expected {} from {} to {}, but got '{}'", flag.name, kind,
                                       flag.range.min, flag.range.max, text));
}

std::string kind_of(const Flag& flag) {
  if (std::holds_alternative<std::string*>(flag.value)) return join(flag.choices, "|");
  return std::holds_alternative<double*>(flag.value) ? "X" : "N";
}

}  // namespace

void Flag::set(const std::string& text) const {
  if (const auto* integer = std::get_if<std::int64_t*>(&value)) {
    **integer = parse_number<std::int64_t>(*this, text, "a whole number");
  } else if (const auto* real = std::get_if<double*>(&value)) {
    **real = parse_number<double>(*this, text, "a number");
  } else if (is_switch()) {
    if (text != "true" && text != "false")
      throw std::runtime_error(fmt::format("{} takes no value, but got '{}'", name, text));
    *std::get<bool*>(value) = text == "true";
  } else if (choices.empty() || std::ranges::count(choices, text) > 0) {
    *std::get<std::string*>(value) = text;
  } else {
    throw std::runtime_error(fmt::format("{}: expected {}, but got '{}'", name, join(choices, " or "), text));
  }
}

std::string Flag::get() const {
  return std::visit([](const auto* variable) { return fmt::format("{}", *variable); }, value);
}

std::vector<std::string> parse_flags(int argc, char** argv, const std::string& description,
                                     const std::vector<std::pair<std::string, Flags>>& groups) {
  CLI::App app(description, split(argv[0], '/').back());
  app.get_formatter()->column_width(36);
  std::vector<std::string> given;
  for (const auto& [title, flags] : groups) {
    for (const Flag& flag : flags) {
      const auto take = [&flag, &given](const CLI::results_t& texts) {
        flag.set(texts.front());
        given.push_back(flag.name);
        return true;
      };
      if (flag.is_switch()) {
        app.add_flag(flag.name, flag.help)
            ->each([take](const std::string& text) { take({text}); })
            ->group(title);
        continue;
      }
      const std::string help = flag.get().empty() ? flag.help : fmt::format("{} [{}]", flag.help, flag.get());
      const bool is_file = flag.name.starts_with('-') && flag.help.find("FILE") != std::string::npos;
      app.add_option(flag.name, CLI::callback_t(take), help)
          ->type_name(is_file ? "FILE" : kind_of(flag))
          ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
          ->group(title);
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    flush_output();
    std::exit(0);
  } catch (const CLI::ParseError& error) {
    throw std::runtime_error(fmt::format("{} (see --help)", error.what()));
  }
  return given;
}

}  // namespace examples
