if not has_nccl_header or not mpich.found()
  subdir_done()
endif

toolkit_libraries = [toolkit / 'lib', toolkit / 'lib64', toolkit / 'lib/stubs', toolkit / 'lib64/stubs']
example_needs = [libreprieve, mpich, cuda_headers]
foreach name : ['cuda', 'nccl']
  example_needs += cc.find_library(name, dirs: toolkit_libraries, required: false, disabler: true)
endforeach

fit_fatbin = custom_target(
  input: 'fit.cu',
  output: 'fit.fatbin',
  depend_files: 'fit.h',
  command: [nvcc, '--fatbin', '-arch=compute_75', '-o', '@OUTPUT@', '@INPUT@'],
)
fit_image = custom_target(
  input: fit_fatbin,
  output: 'fit_image.h',
  capture: true,
  command: [find_program(toolkit / 'bin/bin2c'), '--const', '--static', '--type', 'longlong', '--name', 'fit_image', '@INPUT@'],
)
executable('train-cuda', 'train.c', fit_image, dependencies: example_needs)
