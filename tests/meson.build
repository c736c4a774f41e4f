# The time goes into the library's kernels, so the tests are compiled for a short build.
unoptimized = ['optimization=0']

# The version that was found decides, as the headers of another may be installed too.
if catch2.version().version_compare('>=3')
  catch2 = declare_dependency(dependencies: catch2, compile_args: '-DWEFT_CATCH2_V3')
endif

test_support = static_library('test-support', 'support/main.cpp', dependencies: catch2, override_options: unoptimized)
test_dependency = declare_dependency(link_with: test_support, include_directories: private_includes,
  dependencies: [weft, catch2, fmt])

# Many tests look into Linux or OpenBLAS. A build without either gets the suites of system/portability.
has_all_tests = host_machine.system() == 'linux' and has_openblas
subdir('ops/table')
subdir('system/portability')
if not has_all_tests
  subdir_done()
endif

suites = {}
foreach suite : ['engine', 'ops', 'nn']
  subdir(suite)
endforeach
foreach suite, topics : suites
  foreach topic : topics
    name = suite + '_' + topic + '_test'
    program = executable(name, suite / topic + '_test.cpp', dependencies: test_dependency,
      override_options: unoptimized)
    if topic in ['kernels', 'machines', 'vector_math']
      foreach target : vector_targets.keys()
        test(name + '_' + target, program, env: {'WEFT_CPU_TARGET': target}, suite: suite, timeout: 300)
      endforeach
    else
      # The longest starts first, so that the others run beside it.
      test(name, program, suite: suite, timeout: 300, priority: topic == 'gradcheck_random' ? 1 : 0)
    endif
  endforeach
endforeach

python = find_program('python3')
mpirun = find_program('mpirun', required: false)
if mpirun.found()
  mpirun = find_program('nn/mpi/launch')
endif
foreach folder : ['engine/gdb', 'nn/mpi', 'cuda', 'parity', 'parity/pretrained', 'benchmarks', 'examples',
    'system/compatibility']
  subdir(folder)
endforeach

# Scripts build these two. Here they are only named for the linter.
static_library('scripted', 'nn/fuzz/reader.cpp', 'system/packaging/consumer/train.cpp', include_directories: private_includes,
  dependencies: [weft, fmt], build_by_default: false)

if get_option('default_library') != 'static' and get_option('b_sanitize') == 'none'
  test('plugins', python, args: [files('system/packaging/plugins.py'), weft_library], suite: 'packaging')
endif

test('run', python, args: files('system/packaging/run_test.py'), suite: 'packaging')

test('warnings', python, args: [files('system/warnings_test.py'), cpp.cmd_array()], suite: 'engine', timeout: 120)

test('docs', python, suite: 'docs', timeout: 300, depends: weft_library,
  args: [files('system/docs/run_blocks.py'), '--build', meson.project_build_root(), '--compiler', ' '.join(cpp.cmd_array())])
