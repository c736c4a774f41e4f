examples = {}
if host_machine.system() == 'emscripten'
  subdir('web')
  subdir_done()
endif

resources = []
if host_machine.system() == 'windows'
  resources = import('windows').compile_resources('common/utf8.rc', depend_files: 'common/utf8.manifest')
endif

foreach name : ['custom_op', 'own_cell']
  examples += {name: executable(name, name + '.cpp', resources, dependencies: weft,
    override_options: ['optimization=1'])}
endforeach

utf8proc = dependency('libutf8proc', required: false)
if not utf8proc.found()
  subdir_done()
endif

common_args = []
common_dependencies = [weft, fmt, utf8proc]
foreach macro, optional : {'WEFT_WITH_CUDA': weft_cuda, 'WEFT_WITH_MPI': weft_mpi}
  if optional.found()
    common_args += '-D' + macro
    common_dependencies += optional
  endif
endforeach

# The time goes into the library's kernels, so these sources are compiled for a short build.
flags = static_library('examples-flags', 'common/flags.cpp',
  dependencies: [cli11, fmt], override_options: ['optimization=0'])
common = static_library('examples-common',
  'common/outputs.cpp', 'common/report.cpp', 'common/session.cpp', 'common/text.cpp', 'common/training.cpp',
  'formats/table.cpp',
  cpp_args: common_args, link_with: flags, dependencies: common_dependencies,
  override_options: ['optimization=1'])

formats = {'g2p': 'formats/dictionary.cpp', 'tagger': 'formats/tagged_text.cpp'}
foreach name : ['char_rnn', 'classify', 'g2p', 'language_model', 'tagger']
  examples += {name: executable(name, name + '.cpp', formats.get(name, []), resources, link_with: common,
    dependencies: [weft, fmt], override_options: ['optimization=1'])}
endforeach

sndfile = dependency('sndfile', required: false)
if sndfile.found()
  examples += {'speech': executable('speech', 'speech.cpp', 'formats/sound.cpp', resources, link_with: common,
    dependencies: [weft, fmt, sndfile], override_options: ['optimization=1'])}
endif
