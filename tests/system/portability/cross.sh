#!/usr/bin/env bash
# What the builds for Windows, WebAssembly and macOS share. They run at the root of the checkout.
steps=tests/system/portability

# usage: conda_environment FOLDER PACKAGE...
conda_environment() {
  [[ ! -f $1/complete ]] || return 0
  echo "installing ${*:2} in $1" >&2
  rm -rf "$1"
  micromamba create -qy -p "$1" -c conda-forge "${@:2}" >&2
  touch "$1/complete"
}

# usage: describe_library FOLDER NAME VERSION CFLAGS [LIBS]
describe_library() {
  printf 'Name: %s\nDescription: For a cross build\nVersion: %s\nCflags: %s\nLibs: %s\n' "$2" "$3" "$4" "${5:-}" >"$1/$2.pc"
}

# Offers pkg-config only libraries that serve as headers alone, and so on any system. Debian's Highway has
# no float64 for WebAssembly.
# usage: use_header_libraries FOLDER
use_header_libraries() {
  local headers=${1%/*}/headers
  conda_environment "$headers" --no-deps libhwy=1.4 fmt=12 nlohmann_json=3 cli11=2 catch2=2
  export PKG_CONFIG_LIBDIR=$1/pkgconfig PKG_CONFIG_PATH=
  mkdir -p "$PKG_CONFIG_LIBDIR"
  describe_library "$PKG_CONFIG_LIBDIR" fmt 12 "-isystem $headers/include -DFMT_HEADER_ONLY"
  describe_library "$PKG_CONFIG_LIBDIR" libhwy 1.4 "-isystem $headers/include"
  describe_library "$PKG_CONFIG_LIBDIR" nlohmann_json 3 "-isystem $headers/include"
  describe_library "$PKG_CONFIG_LIBDIR" CLI11 2 "-isystem $headers/include"
  describe_library "$PKG_CONFIG_LIBDIR" catch2 2 "-isystem $headers/include"
}

# The examples need utf8proc, which is one C file. An apt with a state of its own fetches Debian's source.
# usage: use_utf8proc FOLDER C_COMPILER...
use_utf8proc() {
  local source=${1%/*}/utf8proc apt
  if [[ ! -f $source/utf8proc.c ]]; then
    mkdir -p "$source/lists/partial"
    # shellcheck disable=SC2016 # these are apt's variables
    apt-get indextargets --format 'deb-src $(REPO_URI) $(CODENAME) main' 'Label: Debian' | sort -u >"$source/sources.list"
    apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::State="$source" -o Dir::Cache="$source"
      -o Dir::State::status=/dev/null -o Dir::Etc::SourceList="$source/sources.list" -o Dir::Etc::SourceParts=-)
    (cd "$source" && "${apt[@]}" update && "${apt[@]}" source --download-only utf8proc)
    tar -xf "$source"/utf8proc_*.orig.tar.* -C "$source" --strip-components=1
  fi
  [[ -f $1/utf8proc.o ]] || "${@:2}" -O1 -DUTF8PROC_STATIC -c "$source/utf8proc.c" -o "$1/utf8proc.o"
  describe_library "$PKG_CONFIG_LIBDIR" libutf8proc 2 "-isystem $source -DUTF8PROC_STATIC" "$1/utf8proc.o"
}

# usage: configure BUILD SYSTEM [OPTION...]
configure() {
  local log
  [[ ! -f $1/build.ninja ]] || return 0
  mkdir -p "$1"
  # From inside the build folder, as zig leaves a file where Meson probes it.
  log=$(env -C "$1" meson setup . "$PWD" --cross-file "$PWD/$steps/$2.ini" -Dmpi=disabled -Dopenblas=disabled \
    "${@:3}" 2>&1) || { echo "$log" && return 1; }
}

# usage: compile BUILD [TARGET...]
compile() { ninja --quiet -k 0 -C "$1" -j "$(nproc)" "${@:2}"; }

# usage: use_emscripten FOLDER
use_emscripten() {
  conda_environment "$1/tools" emscripten=4.0.9
  export PATH=$1/tools/bin:$PATH
  use_header_libraries "$1"
}
