#!/usr/bin/env bash
# What the builds for Windows, WebAssembly and macOS share. They run at the root of the checkout.
steps=tests/system/portability

# Calls `FUNCTION FOLDER ARGUMENT...` unless that has succeeded before. Two builds may ask for one folder at once.
# usage: fill_once FUNCTION FOLDER [ARGUMENT...]
fill_once() (
  mkdir -p "${2%/*}"
  exec 9>"$2.lock" && flock 9
  [[ ! -f $2/complete ]] || exit 0
  echo "installing $2" >&2
  rm -rf "$2"
  "$@" >&2
  touch "$2/complete"
)

# usage: conda_environment FOLDER PACKAGE...
conda_environment() { micromamba create -qy -p "$1" -c conda-forge "${@:2}"; }

# usage: describe_library FOLDER NAME VERSION CFLAGS [LIBS]
describe_library() {
  printf 'Name: %s\nDescription: For a cross build\nVersion: %s\nCflags: %s\nLibs: %s\n' "$2" "$3" "$4" "${5:-}" >"$1/$2.pc"
}

# Offers pkg-config only libraries that serve as headers alone, and so on any system. Debian's Highway has
# no float64 for WebAssembly.
# usage: use_header_libraries FOLDER
use_header_libraries() {
  local headers=${1%/*}/headers
  fill_once conda_environment "$headers" --no-deps libhwy=1.4 fmt=12 nlohmann_json=3 cli11=2 catch2=2
  export PKG_CONFIG_LIBDIR=$1/pkgconfig PKG_CONFIG_PATH=
  mkdir -p "$PKG_CONFIG_LIBDIR"
  describe_library "$PKG_CONFIG_LIBDIR" fmt 12 "-isystem $headers/include -DFMT_HEADER_ONLY"
  describe_library "$PKG_CONFIG_LIBDIR" libhwy 1.4 "-isystem $headers/include"
  describe_library "$PKG_CONFIG_LIBDIR" nlohmann_json 3 "-isystem $headers/include"
  describe_library "$PKG_CONFIG_LIBDIR" CLI11 2 "-isystem $headers/include"
  describe_library "$PKG_CONFIG_LIBDIR" catch2 2 "-isystem $headers/include"
}

# An apt with a state of its own fetches a source package from this system's Debian mirror.
# usage: debian_source FOLDER PACKAGE
debian_source() {
  local apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::State="$1" -o Dir::Cache="$1"
    -o Dir::State::status=/dev/null -o Dir::Etc::SourceList="$1/sources.list" -o Dir::Etc::SourceParts=-)
  mkdir -p "$1/lists/partial" && cd "$1" || return
  # shellcheck disable=SC2016 # these are apt's variables
  apt-get indextargets --format 'deb-src $(REPO_URI) $(CODENAME) main' 'Label: Debian' | sort -u >sources.list
  [[ -s sources.list ]] || { echo "apt knows no mirror of Debian; try 'apt-get update'" && return 1; }
  "${apt[@]}" update
  "${apt[@]}" source --download-only "$2"
  tar -xf "$2"_*.orig.tar.* --strip-components=1
}

# The examples need utf8proc, which is one C file.
# usage: use_utf8proc FOLDER C_COMPILER...
use_utf8proc() {
  local source=${1%/*}/utf8proc
  fill_once debian_source "$source" utf8proc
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
  fill_once conda_environment "$1/tools" emscripten=4.0.9
  export PATH=$1/tools/bin:$PATH
  use_header_libraries "$1"
}
