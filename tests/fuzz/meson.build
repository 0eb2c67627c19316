# Any compiler replays the seeds. contrib/fuzz builds the fuzzers themselves, with clang.
foreach name : ['header', 'link', 'manifest', 'warden']
  sources = files(name + '.c', 'target.c')
  seeds = declare_dependency(
    compile_args: '-DSEEDS="@0@"'.format(meson.current_source_dir() / 'seeds' / name),
  )
  unit_suites += {
    'replay-' + name: {'sources': sources + files('replay.c'), 'dependencies': [runtime, warden, seeds]},
  }
  if cc.get_id() == 'clang'
    executable(
      'fuzz-' + name,
      sources,
      dependencies: [runtime, warden],
      link_args: '-fsanitize=fuzzer',
      build_by_default: false,
    )
  endif
endforeach
