"""The papers' methods: where host algorithms meet networks."""
