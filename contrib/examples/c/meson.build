mpich = dependency('mpich', required: get_option('examples'), include_type: 'system')
if mpich.found()
  executable('train', 'train.c', 'model.c', dependencies: [libreprieve, mpich, cc.find_library('m')])
endif
