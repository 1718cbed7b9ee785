"""One module a command, each with `run(args)`; `oshot_sga_cli` parses the arguments."""
