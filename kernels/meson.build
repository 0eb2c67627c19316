nvcc = find_program('nvcc', required: get_option('cuda'))
has_nccl_header = false
if not nvcc.found()
  subdir_done()
endif

toolkit = import('fs').parent(import('fs').parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
cuda_headers = declare_dependency(
  compile_args: ['-isystem', toolkit / 'include'],
  include_directories: '.',
)
# Only the example and the tests need it.
has_nccl_header = cc.has_header('nccl.h', args: ['-isystem', toolkit / 'include'])

# Machine code for the GPUs in use, and PTX that the driver compiles for later ones.
targets = ['--generate-code=arch=compute_75,code=[sm_75,compute_75]']
foreach version : ['80', '90', '100', '120']
  targets += '--generate-code=arch=compute_@0@,code=sm_@0@'.format(version)
endforeach
fatbin = custom_target(
  input: 'kernels.cu',
  output: 'kernels.fatbin',
  depfile: 'kernels.d',
  command: [nvcc, '--fatbin', '--compress-mode=none', targets, get_option('werror') ? ['--Werror=all-warnings'] : [], '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
)
kernel_image = custom_target(
  input: fatbin,
  output: 'kernel_image.h',
  capture: true,
  command: [find_program(toolkit / 'bin/bin2c'), '--const', '--static', '--type', 'longlong', '--name', 'kernel_image', '@INPUT@'],
)
