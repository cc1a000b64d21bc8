"""`python launch.py ARGS` is `streetseg ARGS`, from a checkout."""

from streetseg_jax.cli import run

if __name__ == "__main__":
    run()
