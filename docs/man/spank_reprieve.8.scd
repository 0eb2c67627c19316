spank_reprieve(8)

# NAME

spank\_reprieve - Slurm plugin that has training jobs save, and requeues them

# SYNOPSIS

In _plugstack.conf_:

*optional* _LIBDIR_/slurm/spank\_reprieve.so [_KEY_=_VALUE_...]

# DESCRIPTION

The plugin puts each task of a job under a warden, which runs as the job's user.
Before a time limit or at a preemption, the warden has the program save, and then
requeues the job. It also requeues a job that has lost a rank.

Install it on login and compute nodes, built for the major release of Slurm that
they run. To switch it on, link _/usr/share/reprieve/00-reprieve.conf_ into a
folder that _plugstack.conf_ includes. No daemon needs a restart.

# FLAGS

These are added to *sbatch*(1), *salloc*(1) and *srun*(1). Each setting implies
*--reprieve*.

*--reprieve*
	Use wardens. The job's steps inherit this.

*--no-reprieve*
	Do not, for the job or for one step.

@FLAGS@

# ARGUMENTS

*default=on*
	Every task gets a warden, unless it has *--no-reprieve*.

*warden=*_PATH_
	The program that each warden runs; by default the installed *reprieve*(1).

*scontrol=*_PATH_
	By default the one found at build time. The job's PATH is not searched.

_SETTING_=_VALUE_
	The site's default for a flag above, such as *lead=10m*.

*limit.max\_restarts=*_COUNT_, *limit.every=*_DURATION_, *limit.requeue\_on=*_CAUSES_
	The most restarts, the shortest time between periodic saves, and the only
	causes that users may ask for. A value past a limit is clamped.

An unknown key or a bad value fails the jobs that have the flag. Others run with
no warden, and no node is drained.

# SEE ALSO

*reprieve*(1), *spank*(8), and _administrators.md_ and _slurm.md_ in the manual.
