# Linked into the client, so built to need no C++ runtime.
offramp_module(proto SOURCES expression.cpp names.cpp)
set_target_properties(offramp_proto PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(offramp_proto PRIVATE -fno-exceptions -fno-rtti)
