# Puts into the wheel the copyright notices of the libraries that auditwheel will bundle, as their
# packages have them. PLANKEY_<id>_NOTICE names the files of a library that no package owns.

function(plankey_notices_of library out)
  file(REAL_PATH ${library} library)
  get_filename_component(name ${library} NAME)
  get_filename_component(prefix ${library}/../.. ABSOLUTE)
  set(quietly OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(found "")

  file(GLOB records ${prefix}/conda-meta/*.json)
  foreach(record IN LISTS records)
    file(READ ${record} text)
    string(FIND "${text}" "\"lib/${name}\"" at)
    if(at GREATER_EQUAL 0)
      string(JSON folder ERROR_VARIABLE ignored GET "${text}" extracted_package_dir)
      file(GLOB_RECURSE found ${folder}/info/licenses/*)
    endif()
  endforeach()

  execute_process(COMMAND dpkg-query --search ${library} OUTPUT_VARIABLE owner ${quietly})
  if(owner MATCHES "^([^:, ]+)")
    file(GLOB found /usr/share/doc/${CMAKE_MATCH_1}/copyright)
  endif()

  execute_process(COMMAND rpm --query --licensefiles --file ${library} OUTPUT_VARIABLE lines
                  ${quietly})
  if(lines MATCHES "^/")
    string(REPLACE "\n" ";" lines "${lines}")
    file(GLOB found ${lines})
  endif()
  set(${out} ${found} PARENT_SCOPE)
endfunction()

foreach(id IN LISTS plankey_dependencies)
  if(id MATCHES "ssl$") # OpenSSL stays the host's own
    continue()
  endif()
  set(notices ${PLANKEY_${id}_NOTICE})
  if(NOT notices)
    plankey_notices_of(${PLANKEY_${id}_LIBRARY} notices)
  endif()
  foreach(notice IN LISTS notices)
    file(REAL_PATH ${notice} notice)
    install(FILES ${notice} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${id})
  endforeach()
  if(NOT notices)
    message(WARNING "No copyright notice of ${id} was found. Before you publish a wheel that "
                    "bundles it, build again with -Ccmake.define.PLANKEY_${id}_NOTICE=FILE.")
  endif()
endforeach()
