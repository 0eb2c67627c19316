foreach name : ['channel', 'process', 'settings', 'wire']
  unit_suites += {name: {'sources': files(name + '.c'), 'dependencies': runtime}}
endforeach

foreach name : ['coordinator', 'watch']
  unit_suites += {name: {'sources': files(name + '.c', 'trace.c'), 'dependencies': runtime}}
endforeach

foreach name : ['fetch', 'hooks', 'interface', 'shared']
  unit_suites += {name: {'sources': files(name + '.c', 'ranks.c'), 'dependencies': runtime}}
endforeach

samples = declare_dependency(
  compile_args: '-DSAMPLES="@0@"'.format(meson.project_source_root() / 'tests/samples'),
)
unit_suites += {'frozen': {'sources': files('frozen.c', 'ranks.c'), 'dependencies': [runtime, samples]}}

own_clock = declare_dependency(
  link_args: '-Wl,--wrap=clock_gettime,--wrap=rp_wait_until,--wrap=usleep',
)
unit_suites += {'suspension': {'sources': files('suspension.c'), 'dependencies': [runtime, own_clock]}}
