# The same tests are linked twice: with the real backend, and with its sources built for the emulator.
device_tests = static_library('cuda-tests', 'against_cpu.cpp', 'attention_test.cpp', 'kernels_test.cpp',
  'modules_test.cpp', 'op_table_test.cpp', 'recurrence_test.cpp', 'sequence_losses_test.cpp',
  include_directories: cuda_includes, dependencies: test_dependency, override_options: unoptimized)
device_test_dependency = declare_dependency(link_whole: device_tests, include_directories: cuda_includes,
  dependencies: op_table)

if weft_cuda.found()
  on_gpu = executable('gpu_test', 'skip_without_gpu.cpp', dependencies: [device_test_dependency, weft_cuda])
  test('gpu', on_gpu, suite: 'gpu', timeout: 500)
  test('gpu_large', on_gpu, args: '[large]', suite: 'gpu', timeout: 500)
endif

if get_option('b_sanitize') != 'none'
  message('The emulated CUDA suite is left out: sanitizers cannot follow its fibers.')
  subdir_done()
endif

emulator_includes = [private_includes, cuda_includes, include_directories('emulator/include')]
emulated_sources = cuda_host_sources + files('emulator/blas.cpp', 'emulator/memory.cpp', 'emulator/runtime.cpp',
  'emulator/threads.cpp')
foreach name, source : cuda_kernel_sources
  emulated_sources += configure_file(input: 'emulator/kernels.cpp.in', output: name + '.cpp', configuration: {'name': name})
endforeach
# The kernels are compiled one by one, as nvcc compiles them.
emulated_library = shared_library('weft-cuda-emulated', emulated_sources, include_directories: emulator_includes,
  dependencies: [weft, fmt, openblas, dependency('dl')], override_options: ['unity=off'])
emulated = declare_dependency(link_with: emulated_library, include_directories: emulator_includes)

exact_memory = {'WEFT_CUDA_NO_CACHE': '1'}
on_emulator = executable('emulated_test', dependencies: [device_test_dependency, emulated])
test('emulated', python, suite: 'cuda', env: exact_memory, timeout: 500,
  args: [files('cover_kernels.py'), meson.project_source_root() / 'cuda/src', emulated_library, on_emulator])
test('emulated_training_with_cache', on_emulator, args: '[training]', suite: 'cuda', timeout: 300)
runtime_tests = executable('emulated_runtime_test', 'emulator_test.cpp', 'runtime_test.cpp',
  dependencies: [test_dependency, emulated], override_options: unoptimized)
test('emulated_runtime', runtime_tests, suite: 'cuda', timeout: 300)

# The training steps of the benchmark, for `./run bench launches` and for the test that holds their counts.
launches = executable('launches', 'launches.cpp', '../benchmarks/models.cpp', dependencies: [weft, emulated],
  override_options: unoptimized)
test('launches', launches, args: [files('../benchmarks/sentence_lengths.txt'), '--check'], suite: 'cuda', timeout: 300)

# The suite must notice each of these faults, by the failure that it causes: a source, a piece of its text and
# what replaces it, the tests to run, and their output. A program's own copy of a source takes the place of the library's.
wrong_values = 'FAILED:\\s+CHECK\\( distance.*\\s+with expansion'
faults = {
  'missing_barrier': [cuda_kernel_sources['reductions'], '__syncthreads();  // the upper half', '//', '[reductions]',
    wrong_values],
  'missing_group_barrier': [cuda_kernel_sources['persistent_rnn'], 'wait_for_all(counter_, rank_, split_.members);',
    '__syncthreads();', '[persistent]', wrong_values],
  'wrong_leading_dimension': [files('../../cuda/src/products.cpp'), 'std::max(matrix.row_stride, columns)', 'columns',
    '[products]', wrong_values],
}
foreach name, fault : faults
  faulty_source = custom_target(input: fault[0], output: name + '.cpp',
    command: [python, files('plant_fault.py'), '@INPUT@', '@OUTPUT@', fault[1], fault[2]])
  faulty = executable(name, faulty_source, dependencies: [device_test_dependency, emulated],
    override_options: ['unity=off'])
  test(name, python, args: [files('expect_failure.py'), fault[4], faulty, '--abort', fault[3]], suite: 'cuda',
    env: exact_memory)
endforeach
