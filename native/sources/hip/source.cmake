# AMD's two tracing libraries use the same names for different things.
set_source_files_properties(sources/hip/roctracer.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
