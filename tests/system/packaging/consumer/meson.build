project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

weft = dependency('weft', version: '>=0.2')
executable('train', 'train.cpp', dependencies: weft)
