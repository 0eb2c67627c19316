/* The warden's two subcommands of `reprieve`. In both, argv[0] is the subcommand. */
#ifndef RP_WARDEN_H
#define RP_WARDEN_H

/* `reprieve run [--setting=value ...] [--] COMMAND ...` */
int rp_run_main(int argc, char **argv);

/* `reprieve warden ...`, which only rp_launch_warden() executes. */
int rp_warden_main(int argc, char **argv);

#endif
