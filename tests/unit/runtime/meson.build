foreach name : ['channel', 'coordinator', 'settings', 'wire']
  unit_suites += {name: {'sources': files(name + '.c'), 'dependencies': runtime}}
endforeach

foreach name : ['fetch', 'hooks', 'interface', 'shared']
  unit_suites += {name: {'sources': files(name + '.c', 'ranks.c'), 'dependencies': runtime}}
endforeach
