subdir('examples/c')
subdir('bench')
