"""One module a command, each with `configure(parser)` and `main(args)`."""
