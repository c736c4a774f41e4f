if not weft_mpi.found() or not mpirun.found()
  test('mpi', find_program('sh'), args: ['-c', 'echo "skipped: needs weft-mpi and mpirun"; exit 77'], suite: 'mpi')
  subdir_done()
endif

ranks = executable('ranks', 'ranks.cpp', dependencies: [test_dependency, weft_mpi],
  override_options: unoptimized)
test('mpi', find_program('check'), args: [mpirun.full_path(), ranks], suite: 'mpi', timeout: 300)
