if not has_nccl_header or not mpich.found()
  subdir_done()
endif

toolkit_libraries = [toolkit / 'lib', toolkit / 'lib64', toolkit / 'lib/stubs', toolkit / 'lib64/stubs']
nvidia_libraries = []
foreach name : ['cuda', 'nccl']
  nvidia_libraries += cc.find_library(name, dirs: toolkit_libraries, required: false, disabler: true)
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
cuda_example = declare_dependency(
  sources: [files('train.c'), fit_image],
  include_directories: '.',
  dependencies: [libreprieve, mpich, cuda_headers],
)
executable('train-cuda', dependencies: [cuda_example, nvidia_libraries])
