foreach name : ['channel', 'coordinator', 'interface', 'settings', 'wire']
  unit_suites += {name: {'sources': files(name + '.c'), 'dependencies': runtime}}
endforeach
