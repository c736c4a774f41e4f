if not utf8proc.found()
  subdir_done()
endif

programs = []
foreach name, program : examples
  programs += program
endforeach
arguments = [examples['char_rnn']]
if weft_mpi.found() and mpirun.found()
  arguments += mpirun.full_path()
endif
foreach name : ['examples', 'checkpoints']
  test(name, python, args: [files(name + '_test.py'), arguments], depends: programs, suite: 'examples', timeout: 300)
endforeach

arguments = [files('sequence_tasks_test.py'), examples['tagger'], examples.get('speech', [])]
test('sequence_tasks', python, args: arguments, suite: 'examples', timeout: 300)
