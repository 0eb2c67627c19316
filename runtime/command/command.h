#ifndef RP_COMMAND_H
#define RP_COMMAND_H

/* Each takes the arguments from its own name on, and gives the exit code. */
int rp_status_main(int argc, char **argv);
int rp_save_main(int argc, char **argv);
int rp_stop_main(int argc, char **argv);
int rp_ls_main(int argc, char **argv);
int rp_verify_main(int argc, char **argv);
int rp_export_main(int argc, char **argv);
int rp_rollback_main(int argc, char **argv);
int rp_report_main(int argc, char **argv);
int rp_doctor_main(int argc, char **argv);
int rp_drill_main(int argc, char **argv);
int rp_lease_main(int argc, char **argv);

#endif
