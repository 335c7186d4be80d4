# Gives a wheel the files of the finished build in RUNNEL_BUILD, which spares building everything again.
cmake_minimum_required(VERSION 3.22)
project(prebuilt NONE)
add_custom_target(runnel_python)
add_custom_target(runnel_command)
install(SCRIPT ${RUNNEL_BUILD}/cmake_install.cmake COMPONENT python)
