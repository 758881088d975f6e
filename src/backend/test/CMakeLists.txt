file(GLOB sources CONFIGURE_DEPENDS *.c)
snug_add_backend(test ${sources})
