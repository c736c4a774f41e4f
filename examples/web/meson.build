import('fs').copyfile('index.html')
# The code is optimized as it is compiled. More at the link needs a newer binaryen than conda-forge's Emscripten has.
executable('trainer', 'trainer.cpp', dependencies: weft, override_options: ['unity=off'],
  link_args: ['-O0', '-lembind', '-sMODULARIZE', '-sEXPORT_NAME=loadWeft', '-sENVIRONMENT=web',
    '-sEXPORT_EXCEPTION_HANDLING_HELPERS'])
