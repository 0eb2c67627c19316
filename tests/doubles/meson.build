# Stand-ins for NVIDIA's libraries, under their sonames. They are never installed.
doubles_folder = meson.current_build_dir()
double_headers = declare_dependency(include_directories: '.', dependencies: cuda_headers)

cuda_double = shared_library(
  'cuda',
  'capture.c',
  'contexts.c',
  'copies.c',
  'events.c',
  'kernels.c',
  'launch.c',
  'lookup.c',
  'memory.c',
  'streams.c',
  include_directories: runtime_headers,
  dependencies: [cuda_headers, threads],
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete'],
  soversion: 1,
)
doubles = [cuda_double]

if has_nccl_header
  doubles += shared_library(
    'nccl',
    'nccl.c',
    link_with: cuda_double,
    dependencies: [cuda_headers, threads, cc.find_library('rt')],
    link_args: '-Wl,-z,nodelete',
    soversion: 2,
  )
endif

# NVIDIA's wheels have no driver to link the example with.
if is_variable('cuda_example')
  executable('train-cuda', link_with: doubles, dependencies: cuda_example)
endif
