runtime_needs = [gpu, store, journal, libevent, sodium, hiredis]
runtime_objects = static_library(
  'runtime',
  '../coordinator/agreement.c',
  '../coordinator/coordinator.c',
  '../coordinator/describe.c',
  '../coordinator/orders.c',
  '../coordinator/restore.c',
  '../coordinator/saves.c',
  '../coordinator/watch.c',
  '../link/address.c',
  '../link/channel.c',
  '../link/hub.c',
  '../link/message.c',
  '../link/session.c',
  '../link/uninherited.c',
  '../link/uplink.c',
  'clerk.c',
  'fetch.c',
  'history.c',
  'host.c',
  'launch.c',
  'load.c',
  'member.c',
  'member_thread.c',
  'notices.c',
  'open.c',
  'register.c',
  'rendezvous.c',
  'requests.c',
  'restore.c',
  'run.c',
  'save.c',
  'status.c',
  'step.c',
  'stop.c',
  'vote.c',
  lease_sources,
  dependencies: runtime_needs,
)

# For the command and the unit tests, which reach past the public interface.
runtime = declare_dependency(link_with: runtime_objects, dependencies: runtime_needs)

shared_runtime = shared_library(
  'reprieve',
  link_whole: [runtime_objects, gpu_objects],
  dependencies: runtime_needs,
  # It is never unloaded, because fork handlers cannot be taken back.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete'],
  link_depends: 'exports.map',
  soversion: 0,
  install: true,
)
libreprieve = declare_dependency(
  link_with: shared_runtime,
  include_directories: include_directories('../include'),
)

# Outside /usr the loader may not look for the library, so whatever links it records its place.
run_path = get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir')

install_headers('../include/reprieve.h', '../include/reprieve_cuda.h', '../include/reprieve_lease.h')
import('pkgconfig').generate(
  name: 'reprieve',
  description: 'Checkpoint and resume for training jobs, with no step lost',
  libraries: ['-L${libdir}', '-lreprieve'] + (run_path == '' ? [] : ['-Wl,-rpath,${libdir}']),
)
