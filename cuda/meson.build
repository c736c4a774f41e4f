# The tests compile these sources for an emulator too.
cuda_host_sources = files('src/devices.cpp', 'src/products.cpp', 'src/stream.cpp', 'src/tables.cpp')
cuda_kernel_sources = {}
foreach name : ['attention', 'chunked_attention', 'elementwise', 'indexing', 'linear_scan', 'linear_tail',
  'optimizers', 'persistent_rnn', 'recurrence', 'reductions', 'rotary', 'rows', 'sequence_losses']
  cuda_kernel_sources += {name: files('src' / name + '.cu')}
endforeach
cuda_includes = include_directories('include')

weft_cuda = dependency('', required: false)
nvcc = find_program('nvcc', required: get_option('cuda'))
cuda_toolkit = dependency('cuda', version: '>=12', modules: ['cudart', 'cublas', 'cublasLt'], include_type: 'system',
  required: get_option('cuda'))
if not nvcc.found() or not cuda_toolkit.found()
  subdir_done()
endif

# nvcc.version() would give the year in its copyright line.
nvcc_version = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
if nvcc_version.version_compare('<12.4')
  get_option('cuda').require(false, error_message: 'it needs nvcc 12.4 or later, but the one in PATH is ' + nvcc_version)
  subdir_done()
endif

# Kernels call constexpr functions of the engine and of the standard library.
nvcc_args = ['-std=c++20', '-O2', '-lineinfo', '--expt-relaxed-constexpr', '-Xcompiler=-fPIC,-Wall,-Wextra',
  '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'engine/include']
if get_option('werror')
  nvcc_args += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif
architectures = get_option('gpu_architectures')
foreach architecture : architectures
  nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
endforeach
nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(architectures[-1])

# With Meson's own CUDA language, every program that uses the library would be linked by nvcc.
kernel_objects = []
foreach name, source : cuda_kernel_sources
  kernel_objects += custom_target(input: source, output: name + '.o', depfile: name + '.d',
    command: [nvcc, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endforeach

weft_cuda_library = library('weft-cuda', cuda_host_sources, kernel_objects,
  cpp_args: library_args + '-DWEFT_GPU_ARCHITECTURES="@0@"'.format(','.join(architectures)),
  include_directories: [private_includes, cuda_includes], dependencies: [weft, fmt, cuda_toolkit],
  soversion: soversion, install: true)
weft_cuda = declare_dependency(link_with: weft_cuda_library, include_directories: cuda_includes,
  dependencies: weft)
meson.override_dependency('weft-cuda', weft_cuda)

install_headers('include/weft/cuda.hpp', subdir: 'weft')
pkgconfig.generate(weft_cuda_library, description: 'The CUDA backend of Weft', requires: 'weft')
