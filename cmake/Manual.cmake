# offramp_install_manual(TARGET NAME)
# Has the program describe itself once it is linked, and installs its man page and completions.
function(offramp_install_manual target name)
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(STATUS "${name} cannot run here, so it gets no man page and no completions")
    return()
  endif()
  set(forms man bash zsh)
  set(files ${name}.1 ${name} _${name})
  set(folders ${CMAKE_INSTALL_MANDIR}/man1 ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
              ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  foreach(form file folder IN ZIP_LISTS forms files folders)
    set(path ${CMAKE_CURRENT_BINARY_DIR}/${name}.${form})
    add_custom_command(TARGET ${target} POST_BUILD BYPRODUCTS ${path} VERBATIM
      COMMAND ${target} --generate ${form} > ${path})
    install(FILES ${path} DESTINATION ${folder} RENAME ${file})
  endforeach()
endfunction()
