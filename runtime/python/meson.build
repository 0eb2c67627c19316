python = import('python').find_installation(required: get_option('python'))
python_headers = python.found() ? python.dependency(required: get_option('python'), include_type: 'system') : disabler()
# Meson finds the dependency even where the headers' package is not installed.
if not python_headers.found() or not cc.has_header('Python.h', dependencies: python_headers, required: get_option('python'))
  subdir_done()
endif

# With the stable ABI one wheel serves every later Python, except those with no GIL, which lack it.
has_gil = python.get_variable('Py_GIL_DISABLED', 0) == 0
python.extension_module(
  '_reprieve',
  'extension/cuda.c',
  'extension/errors.c',
  'extension/lease.c',
  'extension/loop.c',
  'extension/module.c',
  'extension/run.c',
  'extension/tensors.c',
  'extension/tree.c',
  c_args: has_gil ? ['-DPy_LIMITED_API=0x030b0000'] : [],
  dependencies: [libreprieve, python_headers],
  install: true,
  install_rpath: run_path,
)
python.install_sources('_reprieve.pyi', pure: false)
install_subdir(
  'reprieve',
  install_dir: python.get_install_dir(pure: false),
  install_tag: 'python-runtime',
  exclude_directories: ['__pycache__', 'torch/__pycache__'],
)
