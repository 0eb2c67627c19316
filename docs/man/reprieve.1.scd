reprieve(1)

# NAME

reprieve - run, watch and manage training jobs that lose no work

# SYNOPSIS

*reprieve* _COMMAND_ [_ARGUMENT_...]++
*reprieve* _COMMAND_ *--help*++
*reprieve --version*

# DESCRIPTION

A program that uses *reprieve*(3) or its Python binding keeps its checkpoints in
a run directory. The commands that take a _DIRECTORY_ work on one, from any node
that sees it.

# COMMANDS

@COMMANDS@

# ENVIRONMENT

*REPRIEVE\_LEAD*, *REPRIEVE\_MAX\_RESTARTS* and so on
	The settings that *reprieve run* takes as flags. A flag wins over a variable,
	and a variable over the program and the site.

# EXIT STATUS

0 on success, 1 on failure and 2 for a bad command line. *run* and *lease* give
the status of their _COMMAND_. A program that stopped with work left exits 75.

# EXAMPLES

Train under Slurm, where the plugin is not installed:

```
srun reprieve run --lead=10m -- ./train
```

Take the weights out of the checkpoint that was tagged "best":

```
reprieve export checkpoints model.safetensors --tag best --only model
```

# SEE ALSO

*reprieve*(3), *spank\_reprieve*(8), and the manual, which begins at _README.md_
in the source or in _/usr/share/doc/reprieve_.
