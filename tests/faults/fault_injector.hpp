// Follows a rank through init, by standing in for some system calls. A rank has made first contact when a
// listener has welcomed it, and that is the library's only use of recvmsg.
#pragma once

namespace tutti::faults {

// `step` runs with 0 at this process's first contact, and with 1, 2, ... before each send after that.
void at_each_step(void (*step)(int));

// From now on this process accepts no TCP connection, and gets that errno instead.
void accept_nothing(int error);

}  // namespace tutti::faults
