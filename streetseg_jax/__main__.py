from streetseg_jax.cli import run

run()
