// Every timeout and period of the control plane. Users set two more: TUTTI_TIMEOUT and TUTTI_NET_TIMEOUT.
#pragma once

#include <chrono>

namespace tutti {

using Seconds = std::chrono::duration<double>;
using Time = std::chrono::time_point<std::chrono::steady_clock, Seconds>;

inline Time steady_now() { return std::chrono::steady_clock::now(); }

namespace timeouts {

// The event loop

// The loop runs at least this often, so a death on the same host is noticed this soon.
inline constexpr Seconds kTick{0.1};
// A longer gap between two rounds means that the process was stopped. The loop's clock leaves the rest out.
inline constexpr Seconds kLongestRound{1};

// Connections

// The default of TUTTI_NET_TIMEOUT.
inline constexpr Seconds kDefaultNet{30};
// The kernel probes an idle control connection this often. A stopped process's kernel still answers.
inline constexpr Seconds kKeepalive{2};
// A socket that is silent for longer has lost a probe. A new one is tried, as TCP retries ever more seldom.
inline constexpr Seconds kSilence = kKeepalive + Seconds(1.2);
// Added to TUTTI_NET_TIMEOUT. Silence starts up to a probe before an outage, and ends up to a dial after it.
inline constexpr Seconds kNetMargin = kKeepalive + kSilence + Seconds(0.8);
// A failed dial is repeated after a pause that doubles between these two.
inline constexpr Seconds kFirstRedial{0.0005};
inline constexpr Seconds kLongestRedial{0.5};
// One address of a peer has this long to connect before the next is tried beside it.
inline constexpr Seconds kHeadStart{0.25};
// Each end of a handshake has this long to answer before other addresses, or other callers, get a turn.
inline constexpr Seconds kHandshake{2};
// The kernel keeps a connection from its server for this long, unless the client's hello comes.
inline constexpr Seconds kDeferAccept{3};
// A peer whose port refuses connections may be behind a firewall. It has this long to connect by itself.
inline constexpr Seconds kRefusal{2};
// A peer that a dial has not reached by now is asked to connect from its side.
inline constexpr Seconds kAskPeerToDial{0.3};
// Links are checked for stuck data, and unused control connections are closed, this often.
inline constexpr Seconds kSweep{1};

// A rank replaces the neighbours that have left this often, since ranks tend to leave together. If its calls
// have stood still for as long, it sends them to its neighbours.
inline constexpr Seconds kOverlay{0.19};

// Waits

// The progress thread takes over the calls in the background once the program has left them for this long.
inline constexpr Seconds kTakeOver{50e-6};
// While the program keeps making calls, that thread looks ever more seldom, but at least this often.
inline constexpr Seconds kLongestAbsence{800e-6};
// Meanwhile the program's threads tell the watchdog about the calls in the background this often.
inline constexpr Seconds kReview{0.01};
// A rank that has waited this long asks all ranks for their status. Large jobs ask less often.
inline constexpr Seconds kStatusQuery{0.3};
inline constexpr Seconds kLongestStatusQuery{30};
// A rank that has not answered a status query by now is reported as stopped.
inline constexpr Seconds kStatusAnswer{0.5};
// `tutti status` waits this long for all answers, since it has no hurry.
inline constexpr Seconds kStatusCommand{0.8};
// A trace is written this often, so that a rank that hangs and is then killed loses little.
inline constexpr Seconds kTraceFlush{1};
// A late rank is named on stderr after this long.
inline constexpr Seconds kStallReport{60};
// A fault seen here may follow from one on another host. The notice of that one gets this long to arrive.
inline constexpr Seconds kNoticeDelay{0.4};
// A send over a network counts as blocked by its receiver only after this long, once TCP's buffers are full.
inline constexpr Seconds kBlockedSend{0.8};
// A receive from any rank fails this long after all other ranks have left, since messages may be in transit.
inline constexpr Seconds kLastMessage{1};

// Starting and ending

// A rank that asks for the id at an address where rank 0 is unlikely to listen says so after this long.
inline constexpr Seconds kDoubtfulAddress{2};
// A rank looks for the id again after a pause that grows between these two.
inline constexpr Seconds kFirstIdLookup{0.002};
inline constexpr Seconds kLongestIdLookup{1};
// An id server that fails to prove its key may be closing. It is an error only after this long.
inline constexpr Seconds kWrongKey{2};
// After a failed init, a host's leader and the bootstrap root go on telling late ranks for this long.
inline constexpr Seconds kLeaderLinger{0.19};
inline constexpr Seconds kRootLinger{5};
// The member lists of a shrink may differ for this long, while the notice of a death spreads.
inline constexpr Seconds kShrinkConflict{0.8};
// A peer's last acknowledgement may come this long after the notice that it has left.
inline constexpr Seconds kLastAcknowledgement{2};
// An abort waits this long for other hosts to hear of it.
inline constexpr Seconds kAbortNotice{0.3};
// Abort, revoke and exit wait this long for work that CUDA may be holding up.
inline constexpr Seconds kAbortCuda{0.7};
// Where membarrier is refused, an abort waits this long for other threads' stores to become visible.
inline constexpr Seconds kStoreDrain{0.02};
// An exit waits this long for the launcher to answer PMI's finalize.
inline constexpr Seconds kPmiFinalize{5};

// The GPU proxy

// The proxy checks this often whether a kernel waits for a peer whose link is lost or not yet made.
inline constexpr Seconds kProxyReview{0.05};
// A proxy goes on sending for this long at its end, since a rank that aborts may be ahead of its peers.
inline constexpr Seconds kProxyLastFlush{0.1};

}  // namespace timeouts
}  // namespace tutti
