project('weft', 'cpp', version: '0.2.0', meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2',
    # Sources are compiled in groups, which more than halves the time of a build.
    'unity=on', 'unity_size=20'])

cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'clang'
  add_project_arguments('-Wno-deprecated-declarations', language: 'cpp')  # raised inside libstdc++ 12's stable_sort
endif

fmt = dependency('fmt')
if fmt.version().version_compare('>=12')
  # Keeps fmt::format in <fmt/core.h>, which in Debian's fmt 9 compiles much faster than <fmt/format.h>.
  fmt = declare_dependency(dependencies: fmt, compile_args: '-DFMT_DEPRECATED_HEAVY_CORE')
endif
json = dependency('nlohmann_json')
highway = dependency('libhwy')

# What a program that uses Weft must be built with too.
if host_machine.system() == 'emscripten'
  # No threads, which need a shared memory that few pages are allowed. The default stack is 64 kB, and unguarded.
  wasm_args = ['-msimd128', '-fwasm-exceptions']
  add_project_arguments(wasm_args, language: 'cpp')
  platform = declare_dependency(compile_args: wasm_args,
    link_args: wasm_args + ['-sALLOW_MEMORY_GROWTH', '-sSTACK_SIZE=4MB'])
else
  platform = dependency('threads')
endif

# Meson 1.0's dependency('openmp') does not know the OpenMP versions of current clang.
has_openmp = get_option('openmp').require(
  cpp.has_function('omp_get_max_threads', prefix: '#include <omp.h>', args: '-fopenmp'),
  error_message: 'the compiler does not take -fopenmp').allowed()
if has_openmp
  openmp = declare_dependency(compile_args: '-fopenmp', link_args: '-fopenmp')
else
  openmp = declare_dependency(compile_args: '-fopenmp-simd')
endif
openblas = dependency('openblas',
  required: get_option('openblas').require(has_openmp, error_message: 'Weft calls it only through OpenMP'))
has_openblas = openblas.found()
summary({'threads (need OpenMP)': has_openmp, 'OpenBLAS': has_openblas}, bool_yn: true)
if not has_openblas
  openblas = declare_dependency(compile_args: '-DWEFT_WITHOUT_OPENBLAS')
endif

version_parts = meson.project_version().split('.')
soversion = version_parts[0] + '.' + version_parts[1]

public_includes = include_directories('engine/include', 'ops/include', 'nn/include')
private_includes = [public_includes, include_directories('.')]
library_args = cpp.get_supported_arguments(host_machine.system() == 'linux' ? '-fno-semantic-interposition' : [],
  '-fno-math-errno', '-Wno-psabi',
  '-fvisibility-inlines-hidden', '-fno-reorder-blocks-and-partition',  # together they save 4 % of the library
  '-falign-loops=32',  # a short loop that straddles two cache lines can take twice as long
  '-Wno-pass-failed')  # under a sanitizer, clang cannot vectorize every loop that asks for it
if host_machine.system() == 'windows' and cpp.get_id() == 'gcc'
  library_args += '-Wa,-muse-unaligned-vector-move'  # GCC spills vectors to a stack that it has not aligned
  add_project_arguments('-Wa,-mbig-obj', language: 'cpp')  # a group of sources has too many sections
endif

subdir('engine')
subdir('ops')
subdir('nn')

# The vector kernels are compiled once for each Highway target; cpu_device() picks one at run time.
# They are optimized in every build type, as they are a hundred times slower without.
# They keep vectors in structs, which those of no fixed size (SVE, RISC-V) do not allow.
vector_targets = {'baseline': ['-DHWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)']}
target_defines = []
foreach target, highway_name : {'avx2': 'HWY_AVX2', 'avx512': 'HWY_AVX3'}
  if host_machine.cpu_family() == 'x86_64' and target in get_option('cpu_targets')
    vector_targets += {target: ['-DHWY_BASELINE_TARGETS=' + highway_name]}
    target_defines += '-DWEFT_HAS_' + target.to_upper()
  endif
endforeach
vector_kernels = []
foreach target, target_args : vector_targets
  vector_kernels += static_library('weft-' + target, vector_sources,
    cpp_args: library_args + target_args +
      ['-ffp-contract=fast', '-fopenmp-simd', '-DHWY_COMPILE_ONLY_STATIC', '-DWEFT_TARGET=' + target],
    include_directories: private_includes, dependencies: [fmt, highway], pic: true,
    override_options: ['optimization=2', 'unity_size=100'])  # Meson 1.0 miscounts a last group that is exactly full
endforeach

# Code that spends its time in other code, such as the gradient check, is optimized for size.
cold_code = static_library('weft-cold', cold_sources, cpp_args: library_args, include_directories: private_includes,
  dependencies: [fmt, json, platform], pic: true,
  override_options: get_option('optimization') == '2' ? ['optimization=s'] : [])

weft_library = library('weft', engine_sources, ops_sources, cpu_sources, nn_sources, system_sources,
  cpp_args: library_args + target_defines, link_args: cpp.get_supported_link_arguments('-Wl,-Bsymbolic-functions'),
  link_whole: [vector_kernels, cold_code], include_directories: private_includes,
  dependencies: [fmt, json, highway, openblas, openmp, platform], soversion: soversion, install: true)
weft = declare_dependency(link_with: weft_library, include_directories: public_includes, dependencies: platform)

meson.override_dependency('weft', weft)

gdb_printers = files('engine/gdb/weft_printers.py')
install_data(gdb_printers, install_dir: get_option('datadir') / 'weft')

foreach folder : ['engine', 'ops', 'nn']
  install_subdir(folder / 'include/weft', install_dir: get_option('includedir'))
endforeach
pkgconfig = import('pkgconfig')
pkgconfig.generate(weft_library, description: 'An autograd tensor engine for sequence models', libraries: platform)
foreach name : ['weft-config.cmake', 'weft-config-version.cmake']
  configure_file(input: 'engine/cmake' / name + '.in', output: name, format: 'cmake@',
    configuration: {'version': meson.project_version()}, install_dir: get_option('libdir') / 'cmake/weft')
endforeach

subdir('nn/mpi')
subdir('cuda')

if not meson.is_subproject()
  cli11 = dependency('CLI11', required: false)
  catch2 = dependency('catch2', required: false)
  if cli11.found()
    subdir('examples')
  endif
  if cli11.found() and catch2.found()
    subdir('tests')
  endif
  summary({'examples (need CLI11)': cli11.found(), 'tests (need CLI11 and Catch2)': cli11.found() and catch2.found()},
    bool_yn: true)
endif
