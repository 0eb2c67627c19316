/* Descriptors that a forked child must not keep. Were a data loader's worker to hold a rank's
 * sockets open, nobody would see that rank die. */
#ifndef RP_UNINHERITED_H
#define RP_UNINHERITED_H

/* Gives `fd` back. Both take -1, and keep errno. */
int rp_uninherited(int fd);
void rp_uninherited_close(int fd);

#endif
