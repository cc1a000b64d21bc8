"""Array routines in plain JAX, each tuned for the platform it runs on. Layout is NHWC."""
