"""One plain function per verb, callable from Python."""
