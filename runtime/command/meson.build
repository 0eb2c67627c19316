reprieve_command = executable(
  'reprieve',
  'arguments.c',
  'display.c',
  'export.c',
  'ls.c',
  'main.c',
  'request.c',
  'rollback.c',
  'verify.c',
  dependencies: [runtime, warden],
  install: true,
)
