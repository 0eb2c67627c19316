scdoc = find_program('scdoc', required: get_option('man'))
if not scdoc.found()
  subdir_done()
endif

make_page = find_program('../../contrib/make_man_page.py')
foreach page : ['reprieve.1', 'reprieve.3', 'spank_reprieve.8']
  custom_target(
    page,
    input: page + '.scd',
    output: page,
    command: [make_page, '@INPUT@', scdoc, reprieve_command],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[1],
    install_tag: 'man',
  )
endforeach
