# Compiles a target's sources a folder at a time, so that headers are parsed and templates built once for each
# folder. Names in unnamed namespaces must therefore differ within a folder.
function(runnel_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RUNNEL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_filename_component(source ${source} ABSOLUTE)
    # Highway includes such a file again for each instruction set.
    file(STRINGS ${source} is_multiplied REGEX "hwy/foreach_target.h")
    if(NOT is_multiplied)
      get_filename_component(folder ${source} DIRECTORY)
      file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
      # Lowerings are many small files.
      string(REGEX REPLACE "lowerings/.*" "lowerings" folder ${folder})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
