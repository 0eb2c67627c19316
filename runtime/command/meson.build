reprieve_command = executable(
  'reprieve',
  'main.c',
  'request.c',
  dependencies: [runtime, warden],
  install: true,
)
