spank_headers = include_directories('.')

# The job's PATH is the user's, so the warden does not search it for this.
scontrol = find_program('scontrol', required: false)
spank_paths = [
  '-DRP_SCONTROL="@0@"'.format(scontrol.found() ? scontrol.full_path() : '/usr/bin/scontrol'),
  '-DRP_WARDEN="@0@"'.format(get_option('prefix') / get_option('bindir') / 'reprieve'),
]

warden = declare_dependency(
  include_directories: spank_headers,
  link_with: static_library(
    'warden',
    'warden/decision.c',
    'warden/facts.c',
    'warden/family.c',
    'warden/launch.c',
    'warden/main.c',
    'warden/peers.c',
    'warden/pmi.c',
    'warden/policy.c',
    'warden/run.c',
    'warden/scontrol.c',
    'warden/signals.c',
    'warden/situation.c',
    'warden/vigil.c',
    'warden/voice.c',
    'warden/witness.c',
    c_args: spank_paths,
    dependencies: journal,
  ),
  dependencies: journal,
)

if not cc.has_header('slurm/spank.h', required: get_option('plugin'))
  subdir_done()
endif

plugin_folder = get_option('libdir') / 'slurm'
plugin_exports = meson.current_source_dir() / 'plugin/exports.map'
spank_plugin = shared_module(
  'spank_reprieve',
  'plugin/allocator.c',
  'plugin/config.c',
  'plugin/dispatch.c',
  'plugin/options.c',
  'plugin/remote.c',
  'warden/launch.c',
  name_prefix: '',
  c_args: [spank_paths, '-fvisibility=default'], # the map alone says what is exported
  dependencies: base,
  link_args: '-Wl,--version-script=' + plugin_exports,
  link_depends: plugin_exports,
  install: true,
  install_dir: plugin_folder,
)

configure_file(
  input: 'plugin/00-reprieve.conf.in',
  output: '00-reprieve.conf',
  configuration: {'PLUGIN': get_option('prefix') / plugin_folder / 'spank_reprieve.so'},
  install_dir: get_option('datadir') / 'reprieve',
)
