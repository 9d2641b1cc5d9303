# NVIDIA's headers come from the wheels that pyproject.toml names as build requirements.
find_path(OTEL_GPU_CUDA_HEADERS cupti.h PATH_SUFFIXES nvidia/cu13/include NO_CACHE REQUIRED
  PATHS ${CMAKE_PREFIX_PATH} NO_DEFAULT_PATH)
target_include_directories(otel_gpu SYSTEM PRIVATE ${OTEL_GPU_CUDA_HEADERS})

# The runtime is often linked statically, so it cannot be asked for the names of its errors.
function(write_error_names header prefix output)
  set(entry "^ *(${prefix}[A-Za-z0-9_]+) *= *([0-9]+)")
  file(STRINGS ${OTEL_GPU_CUDA_HEADERS}/${header} lines REGEX "${entry}")
  list(TRANSFORM lines REPLACE "${entry}.*" "{\\2, \"\\1\"},\n")
  list(JOIN lines "" table)
  file(CONFIGURE OUTPUT cuda/${output} CONTENT "${table}")
endfunction()
write_error_names(driver_types.h cudaError runtime_errors.inc)
write_error_names(cuda.h CUDA_ERROR_ driver_errors.inc)
target_include_directories(otel_gpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
