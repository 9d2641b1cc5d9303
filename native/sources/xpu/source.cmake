# From site-packages/otel_gpu to the environment's lib folder, where Intel's wheels put libraries
# that must be opened by bare name (loading.cpp).
set_property(TARGET otel_gpu APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../../..")
